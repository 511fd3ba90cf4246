//! The races as bars, in SVG. Each race has a linear scale of its own.

use std::fmt::Write;

use crate::race::{Standing, ms};

const WIDTH: f64 = 760.0;
const LABELS: f64 = 210.0;
const LONGEST_BAR: f64 = 460.0;
const LINE: f64 = 20.0;
const STYLE: &str = "text{font:13px system-ui,sans-serif;fill:#1d2022}.work{font-weight:600}rect{fill:#b9bec3}\
    .ours{fill:#0f766e;font-weight:600}.page{fill:#fff}";

pub(crate) fn draw(races: &[Standing]) -> String {
    let (mut body, mut y) = (String::new(), 6.0);
    for Standing { work, times } in races {
        y += LINE;
        writeln!(body, r#"<text class="work" x="12" y="{y}">{}</text>"#, work.replace('`', ""))
            .unwrap();
        let longest = times.iter().map(|(_, time)| *time).fold(0.0, f64::max);
        for (index, (name, time)) in times.iter().enumerate() {
            y += LINE;
            let (class, length) =
                (if index == 0 { "ours" } else { "peer" }, (time / longest * LONGEST_BAR).max(1.5));
            let (name, top, end) = (name.replace('`', ""), y - 11.0, LABELS + length + 6.0);
            writeln!(body, r#"<text class="{class}" x="24" y="{y}">{name}</text>"#).unwrap();
            writeln!(body, r#"<rect class="{class}" x="{LABELS}" y="{top}" width="{length:.1}" height="13" rx="2"/>"#).unwrap();
            writeln!(body, r#"<text class="{class}" x="{end:.1}" y="{y}">{}</text>"#, ms(*time))
                .unwrap();
        }
        y += 10.0;
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{}\">\n<style>{STYLE}</style>\n\
         <rect class=\"page\" width=\"100%\" height=\"100%\" rx=\"8\"/>\n{body}</svg>\n",
        y + 6.0
    )
}
