use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;
use toolgate_protocol::call::{Describe, Description};

use super::{Access, BuiltIn, Context};
use crate::call::{Reply, ToolError};

const ISO_8601: &str = "%Y-%m-%dT%H:%M:%SZ";
const MAX_FORMAT_SIZE: usize = 1024;

/// Get the current date and time, in UTC.
#[derive(Deserialize, JsonSchema)]
pub(super) struct GetDatetime {
    /// A strftime format (default %Y-%m-%dT%H:%M:%SZ)
    format: Option<String>,
}

impl BuiltIn for GetDatetime {
    const NAME: &str = "get_datetime";
    const DISPLAY_NAME: &str = "Get date and time";
    const ACCESS: Access = Access::Read;
    const USES_CWD: bool = false;

    async fn run(self, _: Context) -> Result<Reply, ToolError> {
        let format = self.format.as_deref().filter(|text| !text.is_empty()).unwrap_or(ISO_8601);
        if format.len() > MAX_FORMAT_SIZE {
            return Err(ToolError::new(format!("format is longer than {MAX_FORMAT_SIZE} bytes")));
        }
        let now = jiff::Timestamp::now().to_zoned_datetime(TimeZone::UTC);
        let result = strtime::format(format, &now);
        let result = result.map_err(|cause| ToolError::new(format!("invalid format: {cause}")))?;
        Ok(Reply::Time { result })
    }
}

/// Get the operating system and the working directory.
#[derive(Deserialize, JsonSchema)]
pub(super) struct GetInfo {}

impl BuiltIn for GetInfo {
    const NAME: &str = "get_info";
    const DISPLAY_NAME: &str = "Get runtime info";
    const ACCESS: Access = Access::Read;

    async fn run(self, context: Context) -> Result<Reply, ToolError> {
        let Description { os, cwd } = context.ask(Describe).await?;
        Ok(Reply::Info { os, cwd })
    }
}
