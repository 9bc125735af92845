//! Ordinary work with real tools, which needs no settings under confinement.

use serde_json::json;

use super::User;

impl User {
    /// Runs shell commands as the user, outside any step.
    #[track_caller]
    fn prepare(&self, script: &str) {
        let ran = self.project.program("sh").args(["-ec", script]).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
    }
}

#[test]
#[ignore = "needs Python; tests/all runs it"]
fn python_runs_from_a_virtual_environment_with_workers_and_a_terminal() {
    let mut user = User::new();
    user.prepare("python3 -m venv --without-pip .venv; cd .venv/lib/*/site-packages; echo 'N = 7' > own.py");
    user.add_to_path(&user.project.path().join(".venv/bin"));
    let script = "#!/usr/bin/env python3
import multiprocessing, os, own
if __name__ == '__main__':
    with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
        print(pool.map(abs, manager.list([-own.N])))
    leader, follower = os.openpty()
    os.write(leader, b'typed\\n')
    print(os.read(follower, 5).decode())";
    assert_eq!(user.text(script, json!({})), "[7]\ntyped");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn git_has_the_users_name_and_excludes_but_none_of_their_logins() {
    let user = User::new();
    user.write(".gitconfig", "[include]\npath = ~/name\n[http]\nextraHeader = made-up\n[url \"https://me:made-up@git.example\"]\ninsteadOf = own:\n");
    user.write("name", "[user]\nname = Aiko \\\"A\\\" 山田\nemail = aiko@example.com\n");
    user.write(".config/git/ignore", "*.log\n");
    let script = "git init -q; touch a a.log; git add .; git commit -qm a; git config --global own.setting 1
        git log --format='%an <%ae>'; git ls-files; git config --list | grep -c made-up || true";
    assert_eq!(user.text(script, json!({})), "Aiko \"A\" 山田 <aiko@example.com>\na\n0");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn git_in_a_part_of_a_repository_is_told_which_scope_it_lacks() {
    let user = User::new();
    user.prepare("git init -q; mkdir app; touch app/a");
    assert!(user.failure("git status", json!({"workdir": "app"})).contains("add `read_scope: [.]`"));
    assert_eq!(user.text("git ls-files --others", json!({"workdir": "app", "read_scope": "."})), "a");
}

#[test]
#[ignore = "needs openssl and Python; tests/all runs it"]
fn a_name_is_looked_up_and_the_hosts_certificates_are_trusted() {
    let mut user = User::new();
    user.prepare("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out ~/own.pem; cat key ~/own.pem > both");
    user.project.env.push(("SSL_CERT_FILE", user.home().join("own.pem").display().to_string()));
    let script = "#!/usr/bin/env python3
import socket, ssl, threading
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('both')
server = context.wrap_socket(socket.create_server(('127.0.0.1', 0)), server_side=True)
threading.Thread(target=lambda: server.accept()[0].send(b'hello'), daemon=True).start()
plain = socket.create_connection(('localhost', server.getsockname()[1]))
print(ssl.create_default_context().wrap_socket(plain, server_hostname='localhost').recv(5).decode())";
    assert_eq!(user.text(script, json!({"workdir": "."})), "hello");
}

#[test]
#[ignore = "needs a C compiler and cargo's downloads; tests/all runs it"]
fn c_compiles_and_cargo_builds_offline_from_the_users_packages() {
    let mut user = User::new();
    // The toolchain and the packages are those that built this test.
    user.project.env.clear();
    let script = r#"echo 'int main() { return 0; }' > a.c; cc a.c; ./a.out
        cargo new -q --vcs none own; cd own; echo 'itoa = "1"' >> Cargo.toml; cargo run -q --offline"#;
    assert_eq!(user.text(script, json!({})), "Hello, world!");
}
