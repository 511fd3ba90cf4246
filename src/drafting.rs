//! Tells the user about the drafts that a run works in, and at the run's end offers to apply them.

use std::error::Error;
use std::io::{self, Write};

use toolgate_gateway::drafts::{ApplyRequest, DraftChanges, DraftInUse, Drafts};
use toolgate_gateway::{Gateway, PathFilter};

use crate::output::changes::Color;
use crate::output::pager::Pager;
use crate::output::{applied, confirm, report, review};
use crate::workspace;

/// Returns the drafts, for [`finish`].
pub(crate) fn announce(gateway: &Gateway) -> Vec<DraftInUse> {
    let drafts = gateway.open_drafts();
    drafts.iter().for_each(|draft| report::warnings(&draft.warnings));
    drafts
}

/// Call this once the gateway has shut down. A failure here loses nothing, so it is only reported.
pub(crate) async fn finish(drafts: Vec<DraftInUse>, is_interactive: bool) {
    for draft in drafts {
        if let Err(why) = finish_one(&draft, is_interactive && confirm::can_ask()).await {
            report::warnings(&[format!("the draft {} is kept: {why}", draft.name)]);
        }
    }
}

async fn finish_one(draft: &DraftInUse, can_ask: bool) -> Result<(), Box<dyn Error>> {
    let (DraftInUse { name, workspace, is_named, .. }, all) = (draft, PathFilter::default());
    if *is_named && !can_ask {
        return Ok(());
    }
    let drafts = workspace::drafts(workspace).await?;
    let DraftChanges { set, is_untouched, .. } =
        drafts.changes(workspace, Some(name), &all, can_ask).await?;
    if is_untouched {
        if !is_named {
            drafts.discard(workspace, name).await?;
        }
        return Ok(());
    }
    if can_ask && !set.is_empty() {
        report::say(io::stderr(), format_args!("draft {name}"));
        review::stat(&set, Color::for_stream(true), &mut io::stderr())?;
        loop {
            match confirm::answer("[a]pply, [v]iew the diff, [k]eep or [d]iscard? [k] ")
                .await
                .as_deref()
            {
                Some("a" | "apply") if apply(&drafts, draft).await? => return Ok(()),
                Some("d" | "discard") if confirm::ask("Delete the draft for good?").await => {
                    return Ok(drafts.discard(workspace, name).await?);
                }
                Some("v" | "view") => {
                    drop(review::patch(&set, Color::Auto, &mut Pager::start(workspace.as_ref())))
                }
                None | Some("" | "k" | "keep" | "a" | "apply") => break,
                Some(_) => {}
            }
        }
    }
    report::say(
        io::stderr(),
        format_args!(
            "toolgate: the draft {name} is kept. See `toolgate diff --draft {name}`, then `toolgate apply {name}`"
        ),
    );
    Ok(())
}

/// Returns whether the draft is gone, because nothing was left in it.
async fn apply(
    drafts: &Drafts,
    DraftInUse { name, workspace, is_named, .. }: &DraftInUse,
) -> Result<bool, Box<dyn Error>> {
    let result = drafts
        .apply(workspace, ApplyRequest { name: Some(name.clone()), ..ApplyRequest::default() })
        .await?;
    write!(io::stderr(), "{}", applied::text(&result, false))?;
    let rest = drafts.changes(workspace, Some(name), &PathFilter::default(), false).await?.set;
    let is_done = !rest.has_work();
    if is_done && !is_named {
        drafts.discard(workspace, name).await?;
    }
    Ok(is_done)
}
