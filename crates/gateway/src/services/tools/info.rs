//! Tells the time, and describes the runtime.

use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use toolgate_protocol::call::{Describe, Description};

use super::Context;
use crate::base::error::ToolError;
use crate::model::call::Reply;
use crate::model::tools::info::GetDatetime;

const ISO_8601: &str = "%Y-%m-%dT%H:%M:%SZ";
const MAX_FORMAT_SIZE: usize = 1024;

pub(super) fn datetime(arguments: GetDatetime) -> Result<Reply, ToolError> {
    let format = arguments.format.as_deref().filter(|text| !text.is_empty()).unwrap_or(ISO_8601);
    if format.len() > MAX_FORMAT_SIZE {
        return Err(ToolError::new(format!("format is longer than {MAX_FORMAT_SIZE} bytes")));
    }
    let now = jiff::Timestamp::now().to_zoned_datetime(TimeZone::UTC);
    let result = strtime::format(format, &now);
    let result = result.map_err(|cause| ToolError::new(format!("invalid format: {cause}")))?;
    Ok(Reply::Time { result })
}

pub(super) async fn describe(context: Context) -> Result<Reply, ToolError> {
    let Description { os, cwd } = context.perform(Describe).await?;
    Ok(Reply::Info { os, cwd })
}
