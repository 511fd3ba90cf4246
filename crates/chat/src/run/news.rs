//! Tells the model what has changed since its last answer: an undo, a redo, or its instructions.
//!
//! News is always added at the end. A change to anything earlier would miss the provider's cache, and would void the
//! reasoning that some providers sign.

use std::collections::HashMap;

use toolgate_gateway::Offer;
use toolgate_gateway::journal::{Log, Record, summary};

use super::{Run, prompt};
use crate::compact;
use crate::error::ChatError;
use crate::transcript::Entry;

impl Run<'_> {
    /// The prompt as it was first sent. If it would now be different, the difference is added as an entry.
    pub(super) fn system_prompt(
        &self,
        tools: &[Offer],
        guide: Option<&str>,
    ) -> Result<String, ChatError> {
        let current = prompt::parts(self.conversation, tools, guide);
        if self.conversation.view().extras.prompt.is_empty() {
            self.conversation.update(|view| view.extras.prompt = current.clone());
            self.conversation.save_metadata()?;
        }
        let (first, entries) = (
            self.conversation.view().extras.prompt.clone(),
            self.conversation.view().entries.clone(),
        );
        let mut told = first.clone();
        told.extend(entries[compact::latest(&entries).1..].iter().filter_map(
            |entry| match &**entry {
                Entry::Instructions { topic, text } => Some((*topic, text.clone())),
                _ => None,
            },
        ));
        for (topic, text) in
            current.into_iter().filter(|(topic, text)| told.get(topic) != Some(text))
        {
            self.conversation.add(Entry::Instructions { topic, text })?;
        }
        Ok(Vec::from_iter(first.into_values().filter(|part| !part.is_empty())).join("\n\n"))
    }

    /// This reads the journal, so that an undo through any frontend counts.
    pub(super) async fn report_undos(&self) -> Result<(), ChatError> {
        let entries = self.conversation.view().entries.clone();
        let states = Vec::from_iter(entries.iter().filter_map(|entry| match &**entry {
            Entry::Outcome(outcome) => Some((outcome.call, false)),
            Entry::Undone { call, .. } => Some((*call, true)),
            Entry::Redone { call, .. } => Some((*call, false)),
            _ => None,
        }));
        let changed = Log::read_off_thread(move |log| {
            let (mut is_undone, mut changed) =
                (HashMap::<_, _>::from_iter(states.clone()), Vec::new());
            for (call, told) in states.iter().filter_map(|(call, _)| is_undone.remove_entry(call)) {
                changed
                    .extend(log.find(call)?.pop().filter(|call| call.undone_by.is_some() != told));
            }
            Ok(changed)
        });
        changed.await?.into_iter().try_for_each(|call| self.conversation.add(news_of(call)))
    }
}

fn news_of(Record { id: call, tool, params, undone_by, not_undone, .. }: Record) -> Entry {
    let what = format!("the changes of this call: {tool} {:.200}", summary(&params));
    if undone_by.is_none() {
        return Entry::Redone { call, text: format!("The user has brought back {what}") };
    }
    let mut text = format!("The user has undone {what}");
    if !not_undone.is_empty() {
        text += &format!("\nThese could not be restored: {}", not_undone.join(", "));
    }
    Entry::Undone { call, text }
}
