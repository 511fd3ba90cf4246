//! Reports each turn of a launched client's model to the journal, as the reply passes.

use http_body_util::BodyExt;

use super::scrubbing::ReplyBody;
use super::turns::TurnReader;
use crate::admission::steps::Exchange;

/// Reports the turn at its last event, so before the client has seen that. Failing that, reports it when dropped.
struct Reporter(TurnReader, Exchange);

pub(super) fn report(body: ReplyBody, is_stream: bool, exchange: Exchange) -> ReplyBody {
    let mut reporter = Reporter(TurnReader::new(is_stream), exchange);
    body.map_frame(move |frame| {
        frame.data_ref().into_iter().for_each(|bytes| reporter.read(bytes));
        frame
    })
    .boxed_unsync()
}

impl Reporter {
    fn read(&mut self, bytes: &[u8]) {
        self.0.read(bytes);
        if self.0.has_ended {
            self.1.finish(self.0.take());
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.1.finish(self.0.take());
    }
}
