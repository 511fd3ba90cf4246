//! How the tools behave, on every runtime.

mod arguments;
mod commands;
mod editing;
mod faults;
mod globbing;
mod grepping;
mod misses;
mod processes;
mod reading;

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{FEFF}{text}").encode_utf16().flat_map(unit).collect()
}
