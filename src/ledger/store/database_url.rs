//! Recognises what names or opens a database, so that it is kept secret. None of this needs a driver.

use std::ffi::OsStr;
use std::sync::atomic::{AtomicBool, Ordering};

const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];
const PASSWORD_VARIABLE: &str = "PGPASSWORD";

static USES_PASSWORD_VARIABLE: AtomicBool = AtomicBool::new(false);

/// Whether `location` names a ledger in PostgreSQL, and not a folder or a server.
pub fn is_database_url(location: &str) -> bool {
    SCHEMES.iter().any(|scheme| location.starts_with(scheme))
}

/// Whether `text` is meant to name a database, even wrongly or in libpq's other form, and so must not be quoted.
pub(crate) fn may_name_database(text: &str) -> bool {
    let is_url = |word: &str| word.split_once(":/").is_some_and(|(scheme, _)| scheme.contains("postgres"));
    let is_keyword = |word: &str| word.starts_with("password=") || word.starts_with("dbname=");
    text.to_lowercase().split([' ', ';']).any(|word| is_url(word) || is_keyword(word))
}

/// Whether a variable of this process opens a ledger's database, so that no step may have it.
pub(crate) fn opens_database(variable: &OsStr) -> bool {
    variable == "JOBLEDGER" && std::env::var(variable).is_ok_and(|value| is_database_url(&value))
        || variable == PASSWORD_VARIABLE && USES_PASSWORD_VARIABLE.load(Ordering::Relaxed)
}

/// The password in the environment, which from then on counts as one that [`opens_database`].
pub(super) fn use_password_variable() -> Option<std::ffi::OsString> {
    let password = std::env::var_os(PASSWORD_VARIABLE)?;
    USES_PASSWORD_VARIABLE.store(true, Ordering::Relaxed);
    Some(password)
}
