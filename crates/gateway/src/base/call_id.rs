//! The ids of calls. A [`CallId`] names one call in the journal, and an [`IdPrefix`] is the start of an
//! id, as a user may type it.

use std::fmt::{self, Display};
use std::str::FromStr;

use jiff::Timestamp;
use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, Value, ValueRef};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DIGITS: usize = 16;
const MIN_DIGITS: usize = 4;
pub(crate) const RANDOM_BITS: u32 = 11;

/// The microsecond of a call's arrival, then some random bits, so the journal's index of times also
/// finds ids. It is written lowest digit first, so that a few digits tell calls apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String", inline)]
pub struct CallId(pub(crate) u64);

/// The first digits of an id.
#[derive(Clone, Copy)]
pub struct IdPrefix {
    pub(crate) bits: u64,
    pub(crate) mask: u64,
}

impl CallId {
    pub fn fresh() -> Self {
        let now = Timestamp::now().as_microsecond().cast_unsigned();
        Self(now << RANDOM_BITS | fastrand::u64(..1 << RANDOM_BITS))
    }

    pub(crate) fn microsecond(self) -> i64 {
        (self.0 >> RANDOM_BITS).cast_signed()
    }
}

impl IdPrefix {
    pub fn matches(self, id: CallId) -> bool {
        id.0 & self.mask == self.bits
    }
}

impl From<CallId> for IdPrefix {
    fn from(id: CallId) -> Self {
        Self { bits: id.0, mask: u64::MAX }
    }
}

impl Display for CallId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        (0..DIGITS).try_for_each(|digit| write!(out, "{:x}", self.0 >> (4 * digit) & 0xf))
    }
}

impl FromStr for IdPrefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let add = |bits: u64, digit: char| Some(bits << 4 | u64::from(digit.to_digit(16)?));
        match text.chars().rev().try_fold(0, add) {
            Some(bits) if (MIN_DIGITS..=DIGITS).contains(&text.len()) => {
                Ok(Self { bits, mask: u64::MAX >> (4 * (DIGITS - text.len())) })
            }
            _ => Err(format!("expected {MIN_DIGITS} to {DIGITS} hex digits of a call's id")),
        }
    }
}

impl FromStr for CallId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(IdPrefix { bits, mask: u64::MAX }) => Ok(Self(bits)),
            _ => Err(format!("expected a call's id, which is {DIGITS} hex digits")),
        }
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
