//! The proxy, secrets and ports. Every server here is the test's own, on the host's loopback.
//!
//! `*.localhost` leads there without DNS, so it gives each server a name.

mod allowing;
mod asking;
mod direct;
mod granting;
mod ports;
mod presets;
mod protocols;
mod registries;
mod secrets;

use crate::harness::{Server, Site};

const PROXY: &str = "${http_proxy##*:}";

/// A command that sends `text` to a port inside, and prints the answer. Variables in it expand.
fn send(port: impl std::fmt::Display, text: &str) -> String {
    let text = format!("printf '%s' \"{text}\"");
    format!(
        "if [ -n \"$BASH\" ]; then ({text} >&3; cat <&3) 3<>/dev/tcp/127.0.0.1/{port}; \
         else {text} | nc 127.0.0.1 {port}; fi"
    )
}

fn request(line: &str, headers: &str) -> String {
    format!("{line} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n")
}

/// `line` is a method and a URL.
fn fetch(server: &Server, line: &str) -> String {
    server.exec(&send(PROXY, &request(line, "")))
}

/// A command that gets a page through a tunnel.
fn tunnel(target: &str) -> String {
    send(PROXY, &format!("CONNECT {target} HTTP/1.1\r\n\r\n{}", request("GET /", "")))
}

/// Starts toolgate where only the test's own hosts file knows names, and gives each of `names` the loopback.
fn with_names(site: &Site, names: &str, flags: &[&str]) -> std::process::Command {
    let set_up = format!(
        "echo 127.0.0.1 localhost {names} > ~/hosts && mount --bind ~/hosts /etc/hosts
        echo 'nameserver 127.0.0.9' > ~/resolv && mount --bind ~/resolv /etc/resolv.conf"
    );
    site.unshared("-Urm", &set_up, &[&["serve", "--port=0", "--tools=all"], flags].concat())
}
