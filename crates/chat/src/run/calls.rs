//! Makes the tool calls of one answer through the gateway.
//!
//! A call's output is shown in the conversation while it arrives, and is then stored as an [`Outcome`].

use futures_util::future::try_join_all;
use serde_json::Value;
use tokio::sync::mpsc;
use toolgate_gateway::{Access, Call, Reply};

use super::Run;
use crate::error::ChatError;
use crate::transcript::{Entry, Image, Outcome, ToolCall};

const CHUNKS_BUFFERED: usize = 16;
const MAX_AT_ONCE: usize = 16;
const MAX_IMAGES: usize = 4;
/// An MCP server's answer has no limit of its own.
const MAX_OUTCOME_SIZE: usize = 1 << 20;

impl Run<'_> {
    /// Consecutive reads run concurrently. Other calls run in order, since each may depend on the last.
    pub(super) async fn make_calls(&self, calls: &[ToolCall]) -> Result<(), ChatError> {
        let tools = self.conversation.tools().await;
        let only_reads = |call: &ToolCall| {
            tools.iter().any(|(offer, _)| offer.name == call.tool && offer.access == Access::Read)
        };
        let groups = calls.chunk_by(|one, next| only_reads(one) && only_reads(next));
        for group in groups.flat_map(|group| group.chunks(MAX_AT_ONCE)) {
            try_join_all(group.iter().map(|call| self.make_call(call))).await?;
        }
        Ok(())
    }

    async fn make_call(&self, wanted: &ToolCall) -> Result<(), ChatError> {
        let id = wanted.call;
        self.conversation.update_live(|live| drop(live.outputs.insert(id, String::new())));
        let mut outcome = match self.call_gateway(wanted).await {
            Ok(Reply::Command { plain_text_response, streamed, exit_code }) => Outcome {
                is_error: false,
                exit_code: Some(exit_code),
                ..Outcome::failure(id, streamed + &plain_text_response)
            },
            Ok(Reply::Image { mime_type, base64 }) => Outcome {
                is_error: false,
                images: vec![Image { media_type: mime_type.into(), base64 }],
                ..Outcome::failure(id, format!("It is an image ({mime_type})."))
            },
            Ok(reply) => Outcome {
                is_error: false,
                images: images_in(&reply),
                ..Outcome::failure(id, reply.into_text())
            },
            Err(why) => Outcome::failure(id, why),
        };
        outcome.text = crate::shorten::clip(&outcome.text, MAX_OUTCOME_SIZE).into_owned();
        for note in self.context.gateway.approvals().take_notes(id) {
            outcome.text += &format!("\n[The user allowed this, and said: {note}]");
        }
        self.conversation.add(Entry::Outcome(outcome))?;
        self.conversation.update_live(|live| drop(live.outputs.remove(&id)));
        Ok(())
    }

    async fn call_gateway(&self, wanted: &ToolCall) -> Result<Reply, String> {
        let (conversation, gateway) = (self.conversation, &self.context.gateway);
        let (options, params) =
            (conversation.view().options.clone(), Value::from(&*wanted.arguments));
        let mut call = Call::new(wanted.call, conversation.caller(), wanted.tool.clone(), params);
        if options.tools_off.contains(&call.tool) {
            let why = format!("the user has switched {} off", call.tool);
            gateway.record_refusal(call, &why).await;
            return Err(why);
        }
        let ((to_chunks, mut chunks), (to_questions, mut questions)) =
            (mpsc::channel(CHUNKS_BUFFERED), mpsc::unbounded_channel());
        (call.cwd, call.questions) = (options.cwd, Some(to_questions));
        call.wants_images = true;
        call.live_output = call.can_stream().then_some(to_chunks);

        let mut running = gateway.call(call).await.map_err(|refusal| refusal.to_string())?;
        loop {
            tokio::select! {
                biased;
                Some(chunk) = chunks.recv() => conversation.update_live(|live| {
                    *live.outputs.entry(wanted.call).or_default() += &chunk;
                }),
                // The empty update wakes the watchers, so that they show the new question at once.
                Some(_) = questions.recv() => conversation.update(|_| {}),
                outcome = &mut running => return outcome.map_err(|error| error.to_string()),
            }
        }
    }
}

fn images_in(reply: &Reply) -> Vec<Image> {
    let Reply::Mcp { result, .. } = reply else { return Vec::new() };
    let parts =
        result["content"].as_array().into_iter().flatten().filter(|part| part["type"] == "image");
    parts
        .filter_map(|part| Image::from_base64(part["data"].as_str()?).ok())
        .take(MAX_IMAGES)
        .collect()
}
