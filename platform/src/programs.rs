//! Finding and starting other programs.

use std::{env, ffi::OsString};

pub use crate::system::programs::{
    HOME_VARIABLES, TEMP_VARIABLES, command, default_path, file_name, folder_with_covey, is_program,
    is_wrong_format, no_input, no_output,
};

/// The variables of this process without which a child could not start. No secret is among them.
pub fn essential_variables() -> impl Iterator<Item = (&'static str, OsString)> {
    crate::system::programs::ESSENTIAL_VARIABLES.iter().filter_map(|name| Some((*name, env::var_os(name)?)))
}
