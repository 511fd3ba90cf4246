//! The arguments of the tools that tell the time and describe the runtime.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Access, Arguments, BuiltIn};

/// Get the current date and time, in UTC.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct GetDatetime {
    /// A strftime format (default %Y-%m-%dT%H:%M:%SZ)
    pub(crate) format: Option<String>,
}

impl BuiltIn for GetDatetime {
    const NAME: &str = "get_datetime";
    const DISPLAY_NAME: &str = "Get date and time";
    const ACCESS: Access = Access::Read;
    const USES_CWD: bool = false;

    fn into_arguments(self) -> Arguments {
        Arguments::Datetime(self)
    }
}

/// Get the operating system and the working directory.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct GetInfo {}

impl BuiltIn for GetInfo {
    const NAME: &str = "get_info";
    const DISPLAY_NAME: &str = "Get runtime info";
    const ACCESS: Access = Access::Read;

    fn into_arguments(self) -> Arguments {
        Arguments::Info
    }
}
