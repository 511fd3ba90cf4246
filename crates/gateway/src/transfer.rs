//! Files in and out of a runtime, as streams of tar.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use serde_bytes::Bytes;
use toolgate_protocol::call::{Event, Pack, Unpack};

use crate::call::ToolError;
use crate::runtime::Runtime;

pub(crate) async fn put<E: ToString>(
    runtime: &Runtime,
    path: String,
    mut archive: impl Stream<Item = Result<impl AsRef<[u8]>, E>> + Unpin,
) -> Result<(), ToolError> {
    let (mut sender, mut answers) = runtime.open(None, Unpack { path }).await?;
    while let Some(chunk) = archive.next().await {
        let chunk = chunk.map_err(|cause| ToolError::new(cause.to_string()))?;
        // A worker that has failed reads no more. The client must still finish before it can hear why.
        let _ = sender.send(&Bytes::new(chunk.as_ref())).await;
    }
    drop(sender);
    match answers.next().await? {
        Event::Done(outcome) => outcome.map_err(|failure| runtime.explain(failure)),
        _ => Err(ToolError::out_of_turn()),
    }
}

/// The stream ends after its first error.
pub(crate) async fn get(
    runtime: Arc<Runtime>,
    path: String,
) -> Result<impl Stream<Item = Result<Vec<u8>, ToolError>> + use<>, ToolError> {
    let (_, answers) = runtime.open(None, Pack { path }).await?;
    Ok(stream::try_unfold((answers, runtime), async |(mut answers, runtime)| {
        match answers.next().await? {
            Event::Stdout(chunk) => Ok(Some((chunk.into_vec(), (answers, runtime)))),
            Event::Done(outcome) => {
                outcome.map(|()| None).map_err(|failure| runtime.explain(failure))
            }
            _ => Err(ToolError::out_of_turn()),
        }
    }))
}
