//! Subcommands with which the worker installs and removes its own program, so that a remote machine
//! or a container needs few programs of its own.
//!
//! | Arguments after the first | Effect |
//! |---|---|
//! | `settle SIZE [PATH]` | fails unless this file arrived whole; moves it to PATH; exits |
//! | `vanish` | removes this file, then serves as usual |
//! | `keep FILE` | exits at the time that FILE holds, in seconds since 1970 |
//! | `tidy` | empties [`LEFTOVERS_FOLDER`]; exits |

use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, io, process};

use toolgate_protocol::plan::LEFTOVERS_FOLDER;

use crate::files;

pub(crate) fn run_subcommand() -> io::Result<()> {
    let arguments: Vec<String> = env::args().collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [own, _, "settle", size, ref path @ ..] => {
            if fs::metadata(own)?.len().to_string() != size {
                return Err(io::Error::other("the worker arrived cut short"));
            }
            path.iter().try_for_each(|path| fs::rename(own, path))?;
            process::exit(0)
        }
        [own, _, "vanish"] => fs::remove_file(own),
        [_, _, "keep", file] => {
            let end = || fs::read_to_string(file).ok()?.trim().parse().ok();
            while end().is_none_or(|end| UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() < end) {
                std::thread::sleep(Duration::from_secs(2));
            }
            process::exit(0)
        }
        [_, _, "tidy"] => {
            files::empty_folder(LEFTOVERS_FOLDER.as_ref())?;
            process::exit(0)
        }
        _ => Ok(()),
    }
}
