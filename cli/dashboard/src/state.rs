//! What all request handlers share.

use std::{path::PathBuf, sync::Arc};

use axum::{
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use covey_client::{Access, describe, overview::Overview};

pub(crate) struct Dashboard {
    pub overview: Overview,
    pub access: Access,
    /// The `covey` executable, which some actions run.
    pub program: PathBuf,
    pub key: String,
}

pub(crate) type Shared = State<Arc<Dashboard>>;

/// An error, whose text the page shows to the user.
pub(crate) struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, describe(&self.0)).into_response()
    }
}
