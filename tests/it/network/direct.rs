//! Programs that know no proxy: they look a name up, and connect to it.

use std::net::UdpSocket;
use std::process::{Child, Stdio};

use serde_json::json;

use super::{request, with_names};
use crate::harness::{Server, Site, Website, eventually, free_port, stdout};

behind_every_proxy!(an_allowed_name_is_reached_and_another_does_not_resolve);

/// A command that sends `text` to `host`, with no proxy.
fn send_to(host: &str, port: u16, text: &str) -> String {
    let text = format!("printf '%s' \"{text}\"");
    format!(
        "if [ -n \"$BASH\" ]; then ({text} >&3; cat <&3) 3<>/dev/tcp/{host}/{port}; else {text} | nc {host} {port}; fi"
    )
}

fn get(host: &str, port: u16) -> String {
    send_to(host, port, &request("GET /", ""))
}

fn an_allowed_name_is_reached_and_another_does_not_resolve(site: &Site, runtime: &str) {
    let website = Website::plain();
    let server = site.serve_on(runtime, &[&format!("--allow-net=db.localhost:{}", website.port)]);
    assert_contains!(server.sh(&get("db.localhost", website.port)), "hello");
    let log = site.log(&[]);
    assert_has!(log[1], {"parent": log[0]["id"], "decision": "allow", "params": {"host": "db.localhost", "port": website.port}});
    assert_contains!(
        server.banner,
        if runtime == "sandbox" { "by any TCP client" } else { "by name on a listed port" }
    );

    assert_contains!(server.sh_fails(&get("other.test", website.port)), "--allow-net other.test]");
    assert_has!(site.last_call(), {"tool": "connect", "decision": "deny", "params": {"host": "other.test"}});
    assert_eq!(website.connections(), 1);
}

#[test]
fn every_port_and_address_is_judged() {
    let (site, listed, unlisted) = (Site::new(), Website::plain(), Website::plain());
    let flag = format!("--allow-net=db.corp.test:{},any.test", listed.port);
    let server = Server::start(&site, with_names(&site, "db.corp.test any.test", &[&flag]));
    assert_contains!(server.sh(&get("DB.corp.test.", listed.port)), "hello");
    assert_contains!(
        server.exec(&get("db.corp.test", unlisted.port)),
        format!("blocked db.corp.test:{}", unlisted.port)
    );
    assert_eq!(unlisted.connections(), 0);
    assert_contains!(server.sh(&get("any.test", unlisted.port)), "hello");
    assert_contains!(server.exec(&get("any.test", free_port())), ": Connection refused");
}

#[test]
fn an_address_is_reached_only_if_it_is_listed() {
    // The servers' addresses exist only in this network namespace.
    let script = r#"ip link set lo up; ip address add 192.0.2.1/32 dev lo; ip address add 2001:db8::1/128 dev lo nodad
        "$TOOLGATE" serve --tools=read_file --host=:: --port=8000 --api-key=0123456789abcdef > /dev/null 2>&1 & trap "kill $!" EXIT
        until bash -c ': > /dev/tcp/192.0.2.1/8000' 2> /dev/null; do sleep 0.02; done
        for host in 192.0.2.1 2001:db8::1; do for allowed in '192.0.2.1,[2001:db8::1]' other.test; do
          "$TOOLGATE" run --allow-net="$allowed" bash -c "exec 3<> /dev/tcp/$host/8000; printf 'GET /health HTTP/1.0\r\n\r\n' >&3; head -c 6 <&3; echo" 2>&1 | grep -o 'HTTP/1\|blocked [^ ]*'
        done; done"#;
    let output =
        Site::new().program("unshare").args(["-Urn", "sh", "-ec", script]).output().unwrap();
    assert_eq!(
        stdout(&output),
        "HTTP/1\nblocked 192.0.2.1:8000:\nHTTP/1\nblocked [2001:db8::1]:8000:\n",
        "{output:?}"
    );
}

#[test]
fn no_lookup_leaves_the_sandbox() {
    let site = Site::new();
    // In this namespace, a name server that gets any query makes the count of UDP errors grow.
    let script = r#"ip link set lo up; echo 'nameserver 127.0.0.9' > ~/resolv; mount --bind ~/resolv /etc/resolv.conf
        queries() { awk '/^Udp:/ { count = $3 } END { print count }' /proc/net/snmp; }
        "$TOOLGATE" run --allow-net='*.allowed.test' sh -c 'getent hosts data.other.test; getent ahostsv4 data.allowed.test' | grep -c STREAM
        queries; getent hosts data.other.test || test "$(queries)" -gt 0"#;
    let output = site.program("unshare").args(["-Urmn", "sh", "-ec", script]).output().unwrap();
    assert_eq!((&*stdout(&output), output.status.success()), ("1\n0\n", true), "{output:?}");
}

#[test]
fn udp_goes_nowhere() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    let send = format!("echo data > /dev/udp/db.localhost/{}", socket.local_addr().unwrap().port());
    let site = Site::new();
    site.serve(&["--allow-net=db.localhost"]).sh(&send);
    assert!(socket.recv(&mut [0; 8]).is_err());
    site.sh(&format!("bash -c '{}'", send.replace("db.localhost", "127.0.0.1")));
    assert!(socket.recv(&mut [0; 8]).is_ok());
}

#[test]
fn an_operator_is_asked_about_the_name_and_its_port() {
    let (site, website) = (Site::new(), Website::plain());
    let server = Server::start(&site, with_names(&site, "", &[]));
    server.waiting(0);
    std::thread::scope(|scope| {
        let call = scope.spawn(|| server.exec(&get("db.test", website.port)));
        let asked = server.waiting(1).remove(0);
        assert_has!(asked, {"params": {"host": "db.test", "port": website.port}});
        server.answer(&asked, json!({"decision": "allow"}));
        assert_contains!(call.join().unwrap(), format!("cannot reach db.test:{}", website.port));
    });
}

#[test]
fn a_direct_connection_is_inspected_like_any_other() {
    let (site, website) = (Site::new(), Website::plain());
    site.configure("{network: {allow: [{host: 'api.localhost', paths: ['/echo']}], secrets: {TOKEN: {value: 'real-value', hosts: ['api.localhost']}}}}");
    let server = site.serve(&[]);
    let call = |text: &str| server.exec(&send_to("api.localhost", website.port, text));
    let echoed = call(&request("GET /echo", "A: $TOKEN\r\n"));
    assert_contains!(website.requests(), "A: real-value");
    assert_lacks!(echoed, "real-value");
    assert_contains!(call(&request("GET /keys", "")), "GET /keys is not allowed there");
    assert_contains!(call("SSH-2.0-client\r\n"), "the program must speak HTTP");
    assert_eq!(website.requests(), "");
}

#[test]
fn the_sandboxs_own_names_and_servers_are_as_before() {
    let site = Site::new();
    let server = Server::start(&site, with_names(&site, "dev.test", &["--allow-net=db.localhost"]));
    server.sh("getent hosts db.localhost");
    let serve = "perl -MIO::Socket::INET -e 'print IO::Socket::INET->new(Listen => 1, LocalPort => 80)->sockport'";
    assert_eq!(server.sh(serve), "80");
    for name in ["localhost", "app.localhost", "dev.test", "$(uname -n)"] {
        assert!(server.sh(&format!("getent ahostsv4 {name}")).starts_with("127.0."), "{name}");
    }
}

#[test]
fn telemetry_is_refused_without_a_note() {
    let server = Site::new().serve(&[]);
    assert_contains!(server.exec("getent hosts other.test; true"), "[note: blocked");
    assert_lacks!(server.exec("getent hosts telemetry.nextjs.org; true"), "[note");
    assert_has!(server.site.last_call(), {"decision": "deny", "params": {"host": "telemetry.nextjs.org"}});
}

struct Daemon(Child);

impl Daemon {
    fn start(site: &Site, port: u16, script: &str) -> Self {
        // Tests that a shell has started in the background ignore SIGINT, and the daemon would inherit that.
        let mut command = site.program("env");
        let daemon = Self(
            command
                .args(["--default-signal=INT", "sh", "-ec", script])
                .env("PORT", port.to_string())
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        );
        eventually("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        crate::harness::kill(self.0.id(), rustix::process::Signal::INT);
        let _ = self.0.wait();
    }
}

/// Runs `client` inside, first with no entry for the server, and then with one.
fn reaches(site: &Site, port: u16, client: &str, expected: &str) {
    let (client, entry) =
        (client.replace("PORT", &port.to_string()), format!("--allow-net=db.corp.test:{port}"));
    let run = |names, flag| Server::start(site, with_names(site, names, &[flag])).exec(&client);
    assert_contains!(run("", "--allow-net=other.test"), "--allow-net db.corp.test]");
    let output = run("db.corp.test", &entry);
    assert!(output.contains(expected) && output.ends_with("[exit code: 0]"), "{output}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn psql_reaches_postgresql() {
    let (site, port) = (Site::new(), free_port());
    // PostgreSQL refuses to run as root.
    let as_user = "unshare -U --map-user=1000 --map-group=1000";
    site.sh(&format!("{as_user} initdb -A trust -U me --no-sync ~/data > /dev/null"));
    let _server = Daemon::start(
        &site,
        port,
        &format!("exec {as_user} postgres -D ~/data -p $PORT -k '' 2> /dev/null"),
    );
    eventually("it is ready", || {
        site.program("pg_isready")
            .args(["-qh127.0.0.1", "-Ume", &format!("-p{port}")])
            .status()
            .unwrap()
            .success()
    });
    reaches(&site, port, "psql -h db.corp.test -p PORT -U me -Atc 'select 6 * 7' postgres", "42\n");
}

#[test]
#[ignore = "needs Redis"]
fn redis_cli_reaches_redis() {
    let (site, port) = (Site::new(), free_port());
    let _server =
        Daemon::start(&site, port, "exec redis-server --port $PORT --bind 127.0.0.1 --save ''");
    reaches(&site, port, "redis-cli -h db.corp.test -p PORT ping", "PONG");
}

#[test]
#[ignore = "needs sshd, and root"]
fn ssh_reaches_sshd() {
    let (site, port) = (Site::new(), free_port());
    site.sh("mkdir -p /run/sshd; ssh-keygen -qN '' -t ed25519 -f ~/host; ssh-keygen -qN '' -t ed25519 -f own");
    let options = "-o ListenAddress=127.0.0.1 -o StrictModes=no -o PidFile=none -o AuthorizedKeysFile=$PWD/own.pub";
    let _server = Daemon::start(
        &site,
        port,
        &format!("exec /usr/sbin/sshd -D -f /dev/null -h ~/host -p $PORT {options}"),
    );
    reaches(
        &site,
        port,
        "ssh -F none -i own -o StrictHostKeyChecking=no -p PORT db.corp.test expr 6 '\\*' 7",
        "42\n",
    );
}

#[test]
#[ignore = "needs Node, Java, Go and Python"]
fn node_java_go_and_a_raw_socket_connect() {
    let (site, website) = (Site::new(), Website::plain());
    site.put(
        "Get.java",
        r#"class Get { public static void main(String[] args) throws Exception {
        new java.net.URL(args[0]).openStream().transferTo(System.out); } }"#,
    );
    site.put("get.go", r#"package main
        import ("io"; "net"; "os")
        func main() { c, err := net.Dial("tcp", os.Args[1]); if err != nil { panic(err) }
            io.WriteString(c, "GET / HTTP/1.1\r\nConnection: close\r\n\r\n"); io.Copy(os.Stdout, c) }"#);
    site.sh("go build get.go");
    for client in [
        "NODE_USE_ENV_PROXY= node -e 'fetch(\"http://db.corp.test:PORT\").then(r => r.text()).then(console.log)'",
        "java Get.java http://db.corp.test:PORT",
        "./get db.corp.test:PORT",
        r#"python3 -c 'import socket; s = socket.create_connection(("db.corp.test", PORT)); s.send(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n"); print(s.makefile().read())'"#,
    ] {
        reaches(&site, website.port, client, "hello");
    }
}

#[test]
fn the_machines_own_name_leads_to_the_host_only_by_an_exact_entry() {
    let (site, website) = (Site::new(), Website::plain());
    let set_up = "hostname own.localhost";
    let get = format!(
        "exec 3<> /dev/tcp/$(hostname)/{}; printf 'GET / HTTP/1.0\\r\\nConnection: close\\r\\n\\r\\n' >&3; cat <&3",
        website.port
    );
    let reply = |flag| site.serve_unshared("-Uru", set_up, flag).unwrap().exec(&get);
    assert_contains!(reply("--allow-net=own.localhost"), "hello");
    assert_contains!(reply("--allow-net=all"), "Connection refused");
}
