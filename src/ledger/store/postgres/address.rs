//! A `postgres://` URL. No message quotes any part of one that could be a misplaced password.

use std::sync::atomic::AtomicBool;
use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, TargetSessionAttrs};

use super::tls::Tls;
use crate::ledger::store::database_url;
use crate::{Code, Error, Result};

/// The parameters that the driver does not know, or knows only in part.
const OWN_PARAMETERS: [&str; 5] = ["schema", "sslmode", "sslrootcert", "sslcert", "sslkey"];
/// The variables that stand in for a parameter that the URL leaves out, apart from the password's and TLS's.
const VARIABLES: [(&str, &str); 7] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
];
const PORT_DEFAULT: &str = "5432";
/// How long a network may be silent before a connection counts as lost.
const SILENCE_MAX: Duration = Duration::from_secs(10);

/// Where a ledger is, and how to get in. It displays as its URL without the password.
#[derive(Clone)]
pub(in crate::ledger) struct Address {
    pub(super) config: Config,
    pub(super) tls: Tls,
    /// It is safe between double quotes.
    pub(super) schema: String,
    /// Set once a connection has been seen to keep its server process. Clones share it.
    pub(super) keeps_sessions: Arc<AtomicBool>,
    shown: String,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if rest.contains('@') || authority.matches('@').count() > 1 {
            return Err(bad("has an `@` out of place")
                .with_hint("in a password, write @ as %40, / as %2F and ? as %3F, or set PGPASSWORD"));
        }
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut parameters = parameters_before_query(authority, path);
        let mut shown = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or_else(|| bad("has a parameter with no value"))?;
            let name = decoded(name);
            shown.extend((name != "password").then_some(pair));
            // As in libpq, a parameter replaces what the URL has said before it.
            parameters.insert(name, decoded(value));
        }
        fill_from_variables(&mut parameters, authority)?;
        let take_own = |name| Some((name, parameters.remove(name)?));
        let mut own: BTreeMap<_, _> = OWN_PARAMETERS.into_iter().filter_map(take_own).collect();
        let config = with_defaults(driver_config(&parameters)?)?;
        let is_local = config.get_hostaddrs().is_empty()
            && config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
        let authority = match authority.split_once('@') {
            Some((login, hosts)) => format!("{}@{hosts}", login.split(':').next().unwrap_or_default()),
            None => authority.to_owned(),
        };
        Ok(Self {
            config,
            keeps_sessions: Arc::default(),
            schema: schema_name(own.remove("schema"))?,
            tls: Tls::new(&own, is_local)?,
            shown: format!("{scheme}://{authority}{path}?{}", shown.join("&")).trim_end_matches('?').into(),
        })
    }

    /// The same for every user of one schema on one server.
    pub(super) fn place(&self) -> String {
        let config = &self.config;
        let database = config.get_dbname().or(config.get_user());
        let hosts = config.get_hosts().iter().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        });
        let hosts: Vec<_> = hosts.collect();
        serde_json::json!([hosts, config.get_hostaddrs(), config.get_ports(), database, self.schema])
            .to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

pub(super) fn bad(fault: &str) -> Error {
    Error::new(Code::BadInput, format!("the database's URL {fault}"))
        .with_hint("write it as postgres://USER@HOST:5432/DATABASE?schema=NAME&sslmode=verify-full")
}

/// How this process appears to others who wait for it. The server keeps only ASCII.
pub(super) fn process_name() -> String {
    let host = whoami::hostname().unwrap_or_default();
    format!("jobledger process {} on {}", std::process::id(), host.escape_default())
}

/// The parameters that a URL gives before its query: `USER:PASSWORD@HOST:PORT,HOST:PORT/DATABASE`.
fn parameters_before_query(authority: &str, path: &str) -> BTreeMap<String, String> {
    let (login, servers) = authority.split_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let mut hosts = Vec::new();
    let mut ports = Vec::new();
    for server in servers.split(',') {
        // An IPv6 address has colons of its own, within brackets.
        let with_port = server.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
        let (host, port) = with_port.unwrap_or((server, ""));
        hosts.push(host.trim_matches(['[', ']']));
        ports.push(port);
    }
    let hosts = hosts.join(",");
    let ports = ports.join(",");
    let database = path.trim_start_matches('/');
    let parts =
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    let given = parts.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| (name.to_owned(), decoded(value))).collect()
}

fn fill_from_variables(parameters: &mut BTreeMap<String, String>, authority: &str) -> Result<()> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if variable("PGSERVICE").is_some() {
        return Err(bad("cannot be completed from PGSERVICE, as psql would complete it")
            .with_hint("write the service's settings in the URL, and unset PGSERVICE"));
    }
    for (name, stand_in) in VARIABLES {
        if let Some(value) = variable(stand_in) {
            parameters.entry(name.to_owned()).or_insert(value);
        }
    }
    // The port is part of `Address::place`, which must stay the same for a URL that names only a host.
    if !authority.is_empty() && !authority.ends_with('@') {
        parameters.entry("port".to_owned()).or_insert_with(|| PORT_DEFAULT.to_owned());
    }
    Ok(())
}

/// The driver reads a URL otherwise than libpq does, so it is given the form `name='value'`.
fn driver_config(parameters: &BTreeMap<String, String>) -> Result<Config> {
    let refused = || bad("has a bad port, or an unknown or bad parameter");
    let mut text = String::new();
    for (name, value) in parameters {
        if !name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') {
            return Err(refused());
        }
        text += &format!("{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"));
    }
    text.parse().map_err(|_| refused())
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn with_defaults(mut config: Config) -> Result<Config> {
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err(bad("names no host"));
    }
    if config.get_password().is_none()
        && let Some(password) = database_url::use_password_variable()
    {
        config.password(password.as_encoded_bytes());
    }
    if config.get_application_name().is_none() {
        config.application_name(process_name());
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(SILENCE_MAX);
    }
    if config.get_tcp_user_timeout().is_none() {
        config
            .tcp_user_timeout(SILENCE_MAX)
            .keepalives_idle(SILENCE_MAX / 2)
            .keepalives_interval(SILENCE_MAX / 5);
    }
    // A standby lags, so it would miss writes that were acknowledged.
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    Ok(config)
}

fn schema_name(given: Option<String>) -> Result<String> {
    let name = given.unwrap_or_else(|| "jobledger".to_owned());
    let is_plain =
        name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
    if is_plain && (1..=63).contains(&name.len()) && !name.starts_with("pg_") {
        return Ok(name);
    }
    Err(bad("has a bad schema").with_hint("use up to 63 of a-z, 0-9 and _, and do not start with pg_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_without_its_password() {
        for (url, shown) in [
            ("postgres://aiko:s3cret@db:5433/work", "postgres://aiko@db:5433/work"),
            ("postgresql://a,b/work?password=s3cret&schema=x", "postgresql://a,b/work?schema=x"),
            (
                "postgres:///work?host=/run/postgresql&%70assword=s3cret",
                "postgres:///work?host=/run/postgresql",
            ),
        ] {
            let address = Address::parse(url).unwrap();
            assert_eq!((&*address.to_string(), address.config.get_password()), (shown, Some(&b"s3cret"[..])));
        }
    }

    #[test]
    fn a_parameter_replaces_what_the_url_said_before_it() {
        for (url, place) in [
            ("postgres://a/work", r#"[["a"],[],[5432],"work","jobledger"]"#),
            ("postgres://a:1,b,[::1]:3/work", r#"[["a","b","::1"],[],[1,5432,3],"work","jobledger"]"#),
            ("postgres://a,b/work", r#"[["a","b"],[],[5432,5432],"work","jobledger"]"#),
            ("postgres://a:1/work?host=b", r#"[["b"],[],[1],"work","jobledger"]"#),
            ("postgres://a/work?port=2&dbname=it%27s", r#"[["a"],[],[2],"it's","jobledger"]"#),
            ("postgres:///work?host=/run/a&host=/run/b", r#"[["/run/b"],[],[],"work","jobledger"]"#),
        ] {
            assert_eq!(Address::parse(url).unwrap().place(), place);
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in [
            "postgres://aiko:12/s3cret@db/work",
            "postgres://aiko:x@s3cret@db/work",
            "postgres://aiko:s3cret/work",
            "postgres://db/work?password=x&s3cret",
            "postgres://db/work?password=x&s3cret=1",
            "postgres://db/work?sslmode=s3cret",
            "postgres://db/work?schema=\"s3cret",
            "postgres://aiko:s3cret@/work",
        ] {
            let error = Address::parse(url).err().unwrap();
            assert!(error.code() == Code::BadInput && !format!("{error:?}").contains("s3cret"), "{error:?}");
        }
    }
}
