//! The sockets and processes that a command can reach. All of them here are the test's own.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::process::Command;

use serde_json::json;

use super::User;

/// Says which of the addresses in its arguments it reaches, and whether its own sockets work.
const PROBE: &str = r#"
import os, socket, sys
from socket import AF_INET, AF_UNIX, SOCK_DGRAM, SOCK_STREAM
tcp, udp, named, datagram, abstract = sys.argv[1:]
def own():
    server = socket.socket(AF_UNIX); server.bind("own"); server.listen()
    socket.socket(AF_UNIX).connect("own")
tries = {
    "tcp": lambda: socket.create_connection(("127.0.0.1", int(tcp))),
    "udp": lambda: socket.socket(AF_INET, SOCK_DGRAM).sendto(b"x", ("127.0.0.1", int(udp))),
    "named": lambda: socket.socket(AF_UNIX).connect(named),
    "datagram": lambda: socket.socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b"x", datagram),
    "abstract": lambda: socket.socket(AF_UNIX).connect("\0" + abstract),
    "own": own,
    "pair": socket.socketpair,
}
for name, attempt in tries.items():
    try: attempt(); print(name, end=" ")
    except PermissionError: pass
"#;

fn landlock_version() -> i64 {
    // SAFETY: with the flag 1, which asks for the version, the call reads no memory.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1u32) }
}

#[test]
#[ignore = "needs Python; tests/all runs it"]
fn a_command_reaches_the_network_unless_it_gives_that_up_and_no_other_process_s_socket() {
    let user = User::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let [named, datagram] = ["named", "datagram"].map(|name| user.project.path().join(name));
    let abstract_name = format!("jobledger-test-{}", uuid::Uuid::new_v4());
    let _listening = (
        UnixListener::bind(&named).unwrap(),
        UnixDatagram::bind(&datagram).unwrap(),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&abstract_name).unwrap()).unwrap(),
    );
    let ports = [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port());
    let script = format!(
        r#"python3 -c "$PROBE" {} {} {} {} {abstract_name}"#,
        ports[0],
        ports[1],
        named.display(),
        datagram.display()
    );
    let reached = |network: bool, scopes: &[&str]| {
        user.text(&script, json!({"env": {"PROBE": PROBE}, "network": network, "write_scope": scopes}))
    };
    let (open, granted, closed) = match landlock_version() {
        9.. => ("tcp udp own pair ", "tcp udp named own pair ", "own pair "),
        6.. => ("tcp udp named datagram own pair ", "tcp udp named datagram own pair ", "pair "),
        _ => (
            "tcp udp named datagram abstract own pair ",
            "tcp udp named datagram abstract own pair ",
            "pair ",
        ),
    };
    assert_eq!(reached(true, &[]), open);
    assert_eq!(reached(true, &["named"]), granted);
    assert_eq!(reached(false, &["named"]), closed);
}

#[test]
fn a_step_without_the_network_says_so_and_never_runs_unconfined() {
    let user = User::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let script = format!("echo > /dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port());
    assert_eq!(user.text(&script, json!({})), "");
    assert!(user.failure(&script, json!({"network": false})).contains("the step has `network: false`"));
    let unconfined = user.project.run("run step.json --unconfined --json").json();
    assert_eq!(unconfined["state"], "interrupted", "{unconfined}");

    user.project.write("capabilities/closed.yaml", "{run: ls, network: false}");
    for step in ["{uses: closed, network: true}", "{worker: elsewhere, network: false}"] {
        user.project.write("w.yaml", format!("steps: {{a: {step}}}"));
        let checked = user.project.run("check w.yaml");
        assert!(checked.status != 0 && (checked.stdout + &checked.stderr).contains("network"), "{step}");
    }
}

#[test]
fn a_command_signals_only_its_own_processes() {
    let mut other = Command::new("sleep").arg("600").spawn().unwrap();
    let script = format!("sleep 600 & kill $!; kill -0 {} || echo denied", other.id());
    let said = User::new().text(&script, json!({}));
    other.kill().and_then(|()| other.wait()).unwrap();
    assert_eq!(said, if landlock_version() >= 6 { "denied" } else { "" });
}
