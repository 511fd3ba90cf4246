//! Requests that are large or never finish, and the memory that the gateway spends on them. The tests of the
//! limits and the benchmark apply the same loads.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::json;

use super::processes::kilobytes;
use super::server::Server;

/// A write that has made no progress for this long counts as held back by the gateway.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(2));

/// The most memory that a process has ever held, in MB, less its program's own pages.
pub(crate) fn peak_mb(pid: u32) -> u64 {
    let figure = |key| kilobytes(&format!("/proc/{pid}/status"), key);
    figure("VmHWM:").saturating_sub(figure("RssFile:")) * 1024 / 1_000_000
}

/// The same, for the memory that it holds now.
pub(crate) fn held_mb(pid: u32) -> u64 {
    kilobytes(&format!("/proc/{pid}/status"), "RssAnon:") * 1024 / 1_000_000
}

/// A JSON array of `count` objects, in 8 bytes each.
pub(crate) fn small_objects(count: usize) -> String {
    format!(r#"[{}{{"a":0}}]"#, r#"{"a":0},"#.repeat(count - 1))
}

/// Each connection sends 30 MB of a body of 32 MB, or as much of that as the gateway takes.
pub(crate) fn half_sent_bodies(server: &Server, count: usize) -> Vec<TcpStream> {
    let head = "POST /tools HTTP/1.0\r\nContent-Length: 32000000\r\n\r\n";
    let request = head.to_owned() + &" ".repeat(30_000_000);
    at_once(count, || {
        let mut connection = TcpStream::connect(server.address()).unwrap();
        connection.set_write_timeout(PATIENCE).unwrap();
        let _ = connection.write_all(request.as_bytes());
        connection
    })
}

/// Each connection asks for a file of 32 MB, and reads nothing. Returns once each reply has begun, or has
/// kept its connection waiting.
pub(crate) fn unread_replies(server: &Server, count: usize) -> Vec<TcpStream> {
    server.site.put("large", vec![0; 32_000_000]);
    at_once(count, || {
        let read = json!({"tool": "read_file", "params": {"path": "large"}});
        let connection = server.begin_with("x-resp-type: base64\r\n", read);
        connection.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        let _ = connection.peek(&mut [0]);
        connection.set_read_timeout(None).unwrap();
        connection
    })
}

/// Each connection sends all but the last byte of a plugin message of `size` bytes. The server must have a
/// plugin, and the `host` runtime, whose socket a test can reach.
pub(crate) fn half_sent_messages(server: &Server, count: usize, size: u32) -> Vec<UnixStream> {
    let socket = server.sh("printf %s $TOOLGATE_TOOLS/socket");
    let message = [&size.to_le_bytes()[..], &vec![1; size as usize - 1]].concat();
    at_once(count, || {
        let mut connection = UnixStream::connect(&socket).unwrap();
        connection.set_write_timeout(PATIENCE).unwrap();
        let _ = connection.write_all(&message);
        connection
    })
}

pub(crate) fn at_once<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(&work)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
