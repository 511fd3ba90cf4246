//! Decides who may make a request.
//!
//! [`Origins`] keeps foreign web pages away from every route. Each route also names a [`Guard`],
//! which says what credential the route needs, and [`Keys`] checks that credential.

mod keys;
mod origins;

use axum::http::request::Parts;

use crate::http::ApiError;
pub(crate) use keys::Keys;
pub(crate) use origins::Origins;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Guard {
    /// Needs no credential.
    Open,
    /// Needs an API key, if any key is configured. Adds the `Caller` to the request's extensions.
    Key,
    /// Needs an API key as `Key` does, or the operator token.
    KeyOrOperator,
    /// Needs the operator token. From a browser, it also accepts only toolgate's own pages.
    Operator,
}

impl Guard {
    pub(crate) fn check(
        self,
        keys: &Keys,
        origins: &Origins,
        request: &mut Parts,
    ) -> Result<(), ApiError> {
        let headers = &request.headers;
        match self {
            Self::Open => {}
            Self::Key => {
                request.extensions.insert(keys.require_key(headers)?);
            }
            Self::KeyOrOperator if keys.is_operator(headers) => {}
            Self::KeyOrOperator => {
                keys.require_key(headers)?;
            }
            Self::Operator => {
                origins.require_own(headers)?;
                keys.require_operator(headers)?;
            }
        }
        Ok(())
    }
}
