use std::fmt::{self, Display};
use std::str::FromStr;

use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, Value, ValueRef};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DIGITS: usize = 16;
const MIN_DIGITS: usize = 4;

/// Sixteen hex digits.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String", inline)]
pub struct CallId(pub(crate) u64);

impl CallId {
    pub fn fresh() -> Self {
        Self(fastrand::u64(..))
    }

    /// The first and the last id that begin with `prefix`.
    pub fn starting_with(prefix: &str) -> Result<(Self, Self), String> {
        if prefix.len() < MIN_DIGITS {
            return Err(format!("give at least {MIN_DIGITS} digits of the id"));
        }
        let pad =
            |digit: &str| prefix.to_owned() + &digit.repeat(DIGITS.saturating_sub(prefix.len()));
        let parse = |digit| pad(digit).parse().map_err(|_| not_an_id(prefix));
        Ok((parse("0")?, parse("f")?))
    }
}

fn not_an_id(text: &str) -> String {
    format!("{:?} is no call's id, which is {DIGITS} hex digits", format!("{text:.40}"))
}

impl Display for CallId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl FromStr for CallId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_hex = text.len() == DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        u64::from_str_radix(text, 16)
            .ok()
            .filter(|_| is_hex)
            .map(Self)
            .ok_or_else(|| not_an_id(text))
    }
}

impl TryFrom<String> for CallId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<CallId> for String {
    fn from(id: CallId) -> Self {
        id.to_string()
    }
}

impl From<CallId> for Value {
    fn from(id: CallId) -> Self {
        Self::Integer(id.0.cast_signed())
    }
}

impl ToSql for CallId {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        parameter.assign_int(self.0.cast_signed())
    }
}

impl FromSql for CallId {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        value.as_i64().map(|id| Self(id.cast_unsigned()))
    }
}
