//! The host's variables that every command receives. None of them is a secret.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Executor;
use super::confine::holds_credential;
use crate::engine::Host;
use crate::ledger::opens_database;

const PATH_DEFAULT: &str = "/usr/local/bin:/usr/bin:/bin";

/// Who and where the user is, and which installation of a tool they have chosen.
const BASICS: [&str; 16] = [
    "PATH",
    "USER",
    "LOGNAME",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
    "RUSTUP_HOME",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "JAVA_HOME",
    "MAVEN_HOME",
    "GOROOT",
    "DOTNET_ROOT",
    "CONDA_PREFIX",
    "UV_PYTHON_INSTALL_DIR",
];
/// The folders in which tools write. A confined command has its own.
const HOMES: [&str; 2] = ["HOME", "CARGO_HOME"];
/// The variables that name the certificates to trust, or a folder of packages.
const FILES: [&str; 13] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "CONDA_SSL_VERIFY",
    "NPM_CONFIG_CAFILE",
    "PIP_FIND_LINKS",
];
/// The variables that name proxies and package registries. One with a login in it is a secret, and stays behind.
const ADDRESSES: [&str; 21] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_NATIVE_TLS",
    "NPM_CONFIG_REGISTRY",
    "npm_config_registry",
    "COREPACK_NPM_REGISTRY",
    "GOPROXY",
    "GOPRIVATE",
    "GONOSUMDB",
    "GOSUMDB",
];

impl Executor {
    /// The variables that a command starts from. A confined one also gets those of its own home.
    pub(super) fn environment(&self, temporary: &Path, is_confined: bool) -> BTreeMap<OsString, OsString> {
        shared(&self.host, temporary, is_confined)
    }

    /// Whether the host's variable is there for every command, and so is no secret.
    pub(super) fn is_shared(&self, name: &str, value: &OsString) -> bool {
        is_shared(&self.host, name, value)
    }
}

/// The variables that a command starts from under these settings.
pub(super) fn shared(host: &Host, temporary: &Path, is_confined: bool) -> BTreeMap<OsString, OsString> {
    let mut env = BTreeMap::from([("PATH".into(), PATH_DEFAULT.into())]);
    env.extend(std::env::vars_os().filter(|(name, value)| {
        let name = name.to_str().unwrap_or_default();
        let is_replaced = is_confined && HOMES.contains(&name) && !is_granted(host, name);
        !is_replaced && is_shared(host, name, value)
    }));
    env.insert("TMPDIR".into(), temporary.into());
    env.entry("XDG_CACHE_HOME".into()).or_insert_with(|| temporary.join(".cache").into());
    env
}

fn is_shared(host: &Host, name: &str, value: &OsString) -> bool {
    if host.notify_variables().any(|variable| variable == name) {
        return false;
    }
    if is_granted(host, name) {
        return !opens_database(name.as_ref());
    }
    if FILES.contains(&name) || ADDRESSES.contains(&name) {
        return !holds_credential(&value.to_string_lossy());
    }
    BASICS.contains(&name) || HOMES.contains(&name)
}

fn is_granted(host: &Host, name: &str) -> bool {
    host.grants.env.iter().any(|granted| granted == name)
}

/// Sets a variable. Options for the JVM are added to those that give it a home and a temporary folder.
pub(super) fn set(env: &mut BTreeMap<OsString, OsString>, name: OsString, value: OsString) {
    match env.get_mut(&name) {
        Some(options) if name == "JAVA_TOOL_OPTIONS" => options.extend([" ".as_ref(), value.as_os_str()]),
        _ => drop(env.insert(name, value)),
    }
}

/// The files and folders that the shared variables name.
pub(super) fn named_files() -> Vec<PathBuf> {
    let values = FILES.into_iter().filter_map(std::env::var_os);
    values
        .flat_map(|value| std::env::split_paths(&value).collect::<Vec<_>>())
        .filter(|path| path.is_absolute())
        .collect()
}
