//! Makes room in the model's context: by having the model summarise the older turns, or by shortening tool output.

use std::sync::Arc;

use super::{Interruption, Run};
use crate::models::{Failure, Limits};
use crate::transcript::{Answer, Entry};
use crate::wire::{Body, Ending, Request};
use crate::{compact, shorten};

/// Until the provider has counted some. It is low, so that the tokens of code and JSON are not undercounted.
const BYTES_PER_TOKEN: f64 = 3.0;
/// A fifth of the context is kept free for the answer, but no more tokens than this.
const MAX_RESERVE: u32 = 24_000;
/// A summary is tried first if it replaces at least this part of the request.
const WORTHWHILE_SHARE: usize = 3;
const MAX_SUMMARY_SIZE: usize = 16 << 10;
/// Less than this is not worth summarising.
const MIN_ROOM: usize = 500;
const MIN_PARAGRAPH: usize = 120;

const CUT_OFF: &str = "\n[This summary was cut off, so it may lack what is left to do.]";
const SUMMARISER: &str =
    "You summarise a conversation between a user and an assistant that has tools.";
const SUMMARISE: &str = "Summarise the conversation above, so that the assistant can go on from the summary alone. \
    Keep what the user asked for and forbade, what has been done and found, the names of files, and what is left to do. \
    Be brief, and answer with the summary only.";

impl Run<'_> {
    pub(super) fn is_nearly_full(&self, body: &Body, limits: Limits) -> bool {
        limits
            .context
            .is_some_and(|size| body.size > self.bytes_in(size - (size / 5).min(MAX_RESERVE)))
    }

    /// Returns whether the next request will be smaller than `body`.
    pub(super) async fn make_room(
        &self,
        body: &Body,
        limits: Limits,
    ) -> Result<bool, Interruption> {
        let entries = self.conversation.view().entries_to_send();
        let start = compact::latest(&entries).1;
        let shortened = shorten::plan(&entries, start);
        let is_worthwhile = |&cut: &usize| {
            let size = compact::size(&entries[start..cut]);
            size >= MIN_ROOM && (shortened.is_empty() || size >= body.size / WORTHWHILE_SHARE)
        };
        if let Some(cut) = compact::cut(&entries).filter(is_worthwhile) {
            match self.summarise(&entries, cut, limits).await? {
                Ok(()) => return Ok(true),
                Err(why) => self
                    .conversation
                    .add(Entry::notice(format!("No summary could be made. {why}")))?,
            }
        }
        let has_effect = !shortened.is_empty();
        for (index, outcome) in shortened {
            self.conversation.replace(index, Entry::Outcome(outcome))?;
            self.conversation.update_live(|live| {
                live.status = "The context is full, so tool output was shortened".into()
            });
        }
        Ok(has_effect)
    }

    pub(super) async fn summarise_all(&self) -> Result<(), Interruption> {
        let limits = self.backend().await?.limits().await;
        let entries = self.conversation.view().entries.clone();
        let summarised = self.summarise(&entries, entries.len(), limits).await?;
        summarised.map_err(|why| Interruption::Failed(format!("No summary could be made. {why}")))
    }

    /// The request has no tools and no turns, but one plain text, so that it can be cut to any size.
    async fn summarise(
        &self,
        entries: &[Arc<Entry>],
        cut: usize,
        limits: Limits,
    ) -> Result<Result<(), String>, Interruption> {
        let paragraphs = compact::paragraphs(entries, cut);
        let whole = paragraphs.iter().map(String::len).sum::<usize>();
        let mut room = limits
            .context
            .map_or(whole, |size| whole.min(self.bytes_in(size) * 3 / 5))
            .max(MIN_ROOM);
        // A summary must be much smaller than what it replaces, even if the model goes on and on.
        let max_size = (room / 2).clamp(MIN_ROOM, MAX_SUMMARY_SIZE);
        let (answer, ending) = loop {
            self.conversation
                .update_live(|live| live.status = "Summarising the earlier turns…".into());
            let most = compact::fair_size(&paragraphs, room).max(MIN_PARAGRAPH);
            let text =
                Vec::from_iter(paragraphs.iter().map(|it| shorten::clip(it, most))).join("\n\n");
            let text = format!("{}\n\n{SUMMARISE}", shorten::clip(&text, room + room / 8));
            let entries = [Arc::new(Entry::User { text, images: Vec::new() })];
            let request =
                Request { system: SUMMARISER, entries: &entries, tools: &[], refused_images: 0 };
            let body = self.backend().await?.body(&request, limits);
            match self.send_patiently(&body, |_| {}).await? {
                Ok(answered) => break answered,
                Err(Failure::ContextIsFull(_)) if room > MIN_ROOM => room /= 2,
                Err(Failure::WrongDialect(_)) => {}
                Err(failure) => return Ok(Err(failure.into_message())),
            }
        };
        let text = answer.text();
        if text.trim().is_empty() || matches!(ending, Ending::Abnormal(_) | Ending::Interrupted(_))
        {
            return Ok(Err("The model gave none.".into()));
        }
        // A small model may never end by itself, so a summary that is cut off is still used.
        let cut_off = if ending == Ending::Complete { "" } else { CUT_OFF };
        let text = format!("{}{cut_off}", shorten::clip(text.trim(), max_size));
        self.conversation.add(Entry::Summary { text, kept_from: cut, usage: answer.usage })?;
        // The start of the request changes anyway, so the system prompt can be brought up to date.
        self.conversation.update(|view| view.extras.prompt.clear());
        self.conversation.update_live(|live| live.status.clear());
        Ok(Ok(self.conversation.save_metadata()?))
    }

    /// Goes by the last request whose tokens the provider counted.
    fn bytes_in(&self, tokens: u32) -> usize {
        let counted = self.conversation.view().answers().rev().find_map(|answer| answer.usage);
        let measured =
            counted.filter(|it| it.input > 0).map(|it| it.request_size as f64 / it.input as f64);
        (f64::from(tokens) * measured.map_or(BYTES_PER_TOKEN, |bytes| bytes.clamp(1.0, 5.0)))
            as usize
    }
}

/// Whether the answer ended because the context had no more room. Most servers only say that it met a limit.
pub(super) fn has_filled(answer: &Answer, ending: &Ending, limits: Limits) -> bool {
    let taken = answer.usage.map(|usage| usage.input.saturating_add(usage.output));
    let is_at_limit = taken
        .zip(limits.context)
        .is_some_and(|(taken, size)| taken >= u64::from(size - size / 100));
    *ending == Ending::ContextIsFull || (*ending == Ending::Truncated && is_at_limit)
}
