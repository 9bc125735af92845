//! Getting into the database: TLS, passwords and rights.

use std::net::TcpListener;

use super::*;

const PASSWORD: &str = "s3cret/word";
const IN_URL: &str = "s3cret%2Fword";

/// On loopback too, where `aiko` owns the schema `jobledger` and nothing else.
fn with_login(mut cluster: Cluster, settings: &str) -> Cluster {
    cluster.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    cluster.start(&format!("listen_addresses=127.0.0.1 {settings}"));
    cluster.sql(&format!(
        "CREATE ROLE aiko LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA jobledger AUTHORIZATION aiko"
    ));
    cluster
}

#[test]
#[ignore = "needs PostgreSQL and openssl; tests/all runs it"]
fn each_sslmode_checks_what_it_does_in_libpq() {
    let cluster = Cluster::stopped();
    let issue = |name: &str, more: &str| {
        let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=DNS:localhost";
        cluster.run("openssl", &format!("{new} -subj /CN={name} -keyout {name}.key -out {name}.crt{more}"));
    };
    issue("ca", "");
    issue("stranger", "");
    for name in ["server", "aiko"] {
        issue(name, " -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE");
    }
    let at = cluster.path().display().to_string();
    let serving = |name| format!("ssl=on ssl_cert_file={at}/{name}.crt ssl_key_file={at}/{name}.key");
    let rules = |rule| {
        std::fs::write(format!("{at}/data/pg_hba.conf"), format!("local all all trust\n{rule}\n")).unwrap()
    };
    rules("hostssl all all 127.0.0.1/32 scram-sha-256");
    let (mut cluster, project) = (with_login(cluster, &serving("server")), Cluster::machine(""));
    let port = cluster.port;
    let check = |host: &str, query: &str, expected: &str| {
        let url = format!("postgres://aiko:{IN_URL}@{host}:{port}/postgres?{}", query.replace('~', &at));
        let reply = project.run(&format!("init --json --ledger {url}")).json();
        assert!(reply["error"]["message"].as_str().unwrap_or("opens").contains(expected), "{query}: {reply}");
    };
    check("localhost", "sslmode=verify-full&sslrootcert=~/ca.crt&channel_binding=require", "opens");
    check("127.0.0.1", "sslmode=verify-full&sslrootcert=~/ca.crt", "not valid for name");
    check("127.0.0.1", "sslmode=verify-ca&sslrootcert=~/ca.crt", "opens");
    check("localhost", "sslmode=verify-full", "names no authority");
    check("localhost", "sslrootcert=system", "UnknownIssuer");
    for mode in ["require", "verify-ca", "verify-full"] {
        check("localhost", &format!("sslmode={mode}&sslrootcert=~/stranger.crt"), "UnknownIssuer");
    }
    for query in ["", "sslmode=allow", "sslmode=require"] {
        check("localhost", query, "opens");
    }
    check("localhost", "sslmode=disable", "no encryption");

    cluster.crash();
    rules("hostssl all all 127.0.0.1/32 cert");
    cluster.start(&format!("listen_addresses=127.0.0.1 ssl_ca_file={at}/ca.crt {}", serving("stranger")));
    check(
        "localhost",
        "sslmode=verify-full&sslrootcert=~/stranger.crt&sslcert=~/aiko.crt&sslkey=~/aiko.key",
        "opens",
    );
    check(
        "localhost",
        "sslmode=verify-full&sslrootcert=~/ca.crt&sslcert=~/aiko.crt&sslkey=~/aiko.key",
        "certificate",
    );
    // The key has an ordinary name and lies in the step's scope, so only its use as `sslkey` withholds it.
    let copy = |from: &str, to: &str| {
        let copied = project.write(to, "");
        std::fs::copy(format!("{at}/{from}"), &copied).unwrap();
        copied
    };
    let (certificate, key) = (copy("aiko.crt", "tls/public"), copy("aiko.key", "tls/private"));
    project.write("look.yaml", "steps: {look: {run: 'cat public private || true', workdir: tls}}");
    let keys =
        format!("sslrootcert={at}/stranger.crt&sslcert={}&sslkey={}", certificate.display(), key.display());
    let seen = project
        .ok(&format!("run look.yaml --json --ledger postgres://aiko@localhost:{port}/postgres?{keys}"));
    assert!(seen.contains("BEGIN CERTIFICATE") && !seen.contains("PRIVATE KEY"), "{seen}");

    cluster.crash();
    rules("host all all 127.0.0.1/32 scram-sha-256");
    cluster.start("listen_addresses=127.0.0.1");
    check("localhost", "sslmode=require", "does not support TLS");
    check("localhost", "", "opens");
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn the_password_is_never_shown_stored_or_given_to_a_step() {
    let mut cluster = with_login(Cluster::stopped(), "");
    let url = format!("postgres://aiko:{IN_URL}@127.0.0.1:{}/postgres", cluster.port);
    let (project, mut by_variable) =
        (Cluster::machine(&url), Cluster::machine(&url.replace(&format!(":{IN_URL}"), "")));
    by_variable.env.push(("PGPASSWORD", PASSWORD.into()));
    let mut seen = project.ok("init");
    let settings = project.json("init")["settings"].take();
    std::fs::write(settings.as_str().unwrap(), "grants: {env: [JOBLEDGER, TZ]}").unwrap();
    project.write("env.yaml", "name: env\nsteps:\n  show: {run: 'grep -ahso \"s3c[r]et\\|TZ=UTC\" /proc/self/environ /proc/$PPID/environ || true'}");
    seen += &project.json("run env.yaml").to_string();
    assert!(seen.contains(r#""text":"TZ=UTC"#), "{seen}");

    for (machine, variable) in [(&project, "JOBLEDGER"), (&by_variable, "PGPASSWORD")] {
        machine.write("ask.yaml", format!("name: ask\nsteps:\n  show: {{run: env, env: [{variable}]}}"));
        let ran = format!("{:?}", machine.run("run ask.yaml"));
        assert!(ran.contains("opens the ledger's database"), "{ran}");
    }
    project.write("fail.yaml", "name: fail\nsteps:\n  fail: {run: exit 1}");
    for line in ["run fail.yaml".into(), format!("run fail.yaml --ledger {url}?schema=jobledger")] {
        let ran = format!("{:?}", project.run(&line));
        assert!(ran.contains("jobledger attempts") && ran.contains("--ledger") == line.contains("--ledger"));
        seen += &ran;
    }
    for command in ["", "init", "log", "log --limit"] {
        seen += &project.run(&format!("{command} {url}")).exits(2).stderr;
    }
    let wrong = [
        url.replace("word", "wrong"),
        url.replace("postgres:", "postgers:"),
        url.replace("://", ":/"),
        format!("{url}?schema=none"),
        "'host=127.0.0.1 password=s3cret'".into(),
    ];
    for url in wrong {
        seen += &project.run(&format!("jobs --ledger {url}")).stderr;
        seen += &format!("{:?}", project.run(&format!("backup {url}")));
    }
    seen += &(project.ok("--help") + &project.ok("log --json"));
    cluster.crash();
    seen += &project.fails("jobs", 1, "unreachable").to_string();
    assert!(seen.contains("authentication failed") && !seen.contains("s3cret"), "{seen}");
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_step_cannot_write_this_machines_settings_or_index() {
    let cluster = Cluster::new();
    let project = cluster.project("s");
    let id = project.json("init")["ledger_id"].take();
    let own = format!("home/state/jobledger/{}", id.as_str().unwrap());
    for scope in ["home".to_owned(), format!("{own}/.jobledger/index"), format!("{own}/jobledger.yaml")] {
        project.write("w.yaml", format!("name: w\nsteps:\n  a: {{run: 'true', write_scope: ['{scope}']}}"));
        let ran = format!("{:?}", project.run("run w.yaml"));
        assert!(ran.contains("would let the step change"), "{ran}");
    }
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_role_that_may_only_select_can_query_and_not_write() {
    let cluster = Cluster::new();
    create(&cluster.project("s"), "j", "tides");
    cluster.sql("CREATE ROLE ben LOGIN; GRANT USAGE ON SCHEMA s TO ben; GRANT SELECT ON ALL TABLES IN SCHEMA s TO ben");
    let reader = Cluster::machine(&cluster.url("s").replace("user=postgres", "user=ben"));
    assert_eq!(reader.json("show j")["inputs"]["text"], "tides");
    reader.ok("backup copy");
    assert!(reader.fails("cancel j --reason no", 1, "io").to_string().contains("permission denied"));
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn commits_are_synchronous_whatever_the_databases_default() {
    let mut cluster = Cluster::stopped();
    cluster.start("synchronous_commit=off wal_writer_delay=10s default_transaction_isolation=serializable");
    let project = cluster.project("s");
    create(&project, "j", "tides");
    cluster.crash();
    cluster.start("");
    assert_eq!(cluster.sql("SELECT count(*) FROM s.events"), "2");
}

#[test]
#[ignore = "needs PostgreSQL and openssl; tests/all runs it"]
fn a_certificate_that_cannot_be_used_never_leads_to_plain_text() {
    let cluster = Cluster::stopped();
    cluster
        .run("openssl", "req -new -newkey rsa:2048 -nodes -subj /CN=localhost -keyout old.key -out old.csr");
    cluster.run("openssl", "x509 -req -in old.csr -signkey old.key -outform DER -out old.der");
    // OpenSSL 3.2 and later write version 3 even without extensions. Nobody checks this one's signature,
    // so its version field and any extensions can be cut out of it.
    let der = std::fs::read(cluster.path().join("old.der")).unwrap();
    std::fs::write(cluster.path().join("old.der"), as_version_1(&der)).unwrap();
    cluster.run("openssl", "x509 -inform DER -in old.der -out old.crt");
    let at = cluster.path().display().to_string();
    let cluster =
        with_login(cluster, &format!("ssl=on ssl_cert_file={at}/old.crt ssl_key_file={at}/old.key"));
    let url = format!("postgres://aiko:{IN_URL}@127.0.0.1:{}/postgres", cluster.port);
    let refusal = Cluster::machine(&url).run("init").stderr;
    assert!(refusal.contains("its certificate is of X.509 version 1"), "{refusal}");
    Cluster::machine(&format!("{url}?sslmode=disable")).ok("init");
}

/// A certificate in DER without its fields `[0]`, the version, and `[3]`, the extensions.
fn as_version_1(certificate: &[u8]) -> Vec<u8> {
    fn children(sequence: &[u8]) -> Vec<&[u8]> {
        let header_and_length = |item: &[u8]| match usize::from(item[1]) {
            short @ ..0x80 => (2, short),
            long => (
                2 + long - 0x80,
                item[2..2 + long - 0x80].iter().fold(0, |sum, byte| sum * 256 + usize::from(*byte)),
            ),
        };
        let (mut rest, mut found) = (&sequence[header_and_length(sequence).0..], Vec::new());
        while !rest.is_empty() {
            let (header, length) = header_and_length(rest);
            found.push(rest.split_off(..header + length).unwrap());
        }
        found
    }
    let sequence = |body: Vec<u8>| [&[0x30, 0x82][..], &(body.len() as u16).to_be_bytes(), &body].concat();
    let parts = children(certificate);
    let mut fields = children(parts[0]);
    fields.retain(|field| ![0xa0, 0xa3].contains(&field[0]));
    sequence([&sequence(fields.concat()), parts[1], parts[2]].concat())
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_url_and_the_variables_reach_the_server_that_psql_would() {
    let cluster = with_login(Cluster::stopped(), "");
    let login = format!("postgres://aiko:{IN_URL}@");
    let port = cluster.port;
    let nowhere = cluster.path().join("nowhere").display().to_string().replace('/', "%2F");
    Cluster::machine(&format!("{login}{nowhere}:1/postgres?host=127.0.0.1&port={port}")).ok("init");
    let mut by_variables = Cluster::machine(&format!("{login}127.0.0.1"));
    by_variables.env.extend([("PGPORT", port.to_string()), ("PGDATABASE", "postgres".into())]);
    by_variables.ok("verify");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer; tests/all runs it"]
fn a_pool_by_transaction_is_refused_before_it_gets_any_setting() {
    let cluster = Cluster::new();
    let at = cluster.path().display();
    let server = format!("host={at} port={} dbname=postgres user=postgres", cluster.port);
    let settings = format!(
        "[databases]\nby_transaction = {server} pool_mode=transaction\nby_session = {server} pool_mode=session\n\
         [pgbouncer]\nunix_socket_dir = {at}\nlisten_port = 6432\nauth_type = any\n"
    );
    std::fs::write(cluster.path().join("pool.ini"), settings).unwrap();
    let mut pool = cluster.command("pgbouncer").args(["-q", "pool.ini"]).spawn().unwrap();
    crate::server::eventually(|| cluster.path().join(".s.PGSQL.6432").exists());

    let url = |name| format!("postgres:///{name}?user=postgres&host={at}&port=6432");
    let refusal = Cluster::machine(&url("by_transaction")).run("init").stderr;
    let left = cluster.command("psql").args([&url("by_transaction"), "-Atc", "SHOW enable_seqscan"]).output();
    let by_session = Cluster::machine(&url("by_session")).run("init");
    pool.kill().unwrap();
    pool.wait().unwrap();
    assert!(refusal.contains("behind a pool in transaction mode"), "{refusal}");
    assert_eq!(left.unwrap().stdout, b"on\n");
    by_session.exits(0);
}
