//! The names of runtimes.

use std::fmt::{self, Display};
use std::str::FromStr;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RuntimeSpec {
    Sandbox,
    Host,
}

impl FromStr for RuntimeSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "sandbox" => Ok(Self::Sandbox),
            "host" => Ok(Self::Host),
            _ => Err(format!("unknown tool runtime: {text}")),
        }
    }
}

impl Display for RuntimeSpec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Sandbox => "sandbox",
            Self::Host => "host",
        })
    }
}
