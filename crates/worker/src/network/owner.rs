//! Finds the call that a connection comes from: finds the client process in `/proc`, and reads the
//! call's id from its environment.
//!
//! Asking the kernel works for every client. It also keeps the proxy's address the same from call
//! to call, which daemons and caches rely on.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use toolgate_protocol::network::CALL_VARIABLE;

const MAX_ANCESTORS: usize = 64;

/// Identifies a client's socket among those that `/proc/net` lists.
#[derive(Clone, Copy)]
pub(super) struct ClientSocket {
    tables: [&'static str; 2],
    port: u16,
    peer_port: Option<u16>,
}

impl ClientSocket {
    pub(super) fn tcp(from: SocketAddr, to: SocketAddr) -> Self {
        Self { tables: ["tcp", "tcp6"], port: from.port(), peer_port: Some(to.port()) }
    }

    pub(super) fn udp(from: SocketAddr) -> Self {
        Self { tables: ["udp", "udp6"], port: from.port(), peer_port: None }
    }
}

pub(super) fn call_behind(client: ClientSocket) -> Option<String> {
    let inode = client.tables.into_iter().find_map(|table| inode_in(table, client))?;
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let mut processes: Vec<u32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // The newest process is the most likely client.
    processes.reverse();
    let client = processes.into_iter().find(|&process| holds(process, &socket))?;
    // The client may have been started with a cleared environment, so its ancestors are tried too.
    std::iter::successors(Some(client), |&child| parent(child))
        .take(MAX_ANCESTORS)
        .find_map(call_of)
}

fn inode_in(table: &str, client: ClientSocket) -> Option<String> {
    let ending = |port: u16| format!(":{port:04X}");
    let (from, to) = (ending(client.port), client.peer_port.map(ending).unwrap_or_default());
    let rows = BufReader::new(File::open(format!("/proc/net/{table}")).ok()?).lines();
    rows.map_while(Result::ok).find_map(
        |row| match row.split_whitespace().collect::<Vec<_>>()[..] {
            [_, local, remote, _, _, _, _, _, _, inode, ..] => {
                (local.ends_with(&from) && remote.ends_with(&to) && inode != "0")
                    .then(|| inode.into())
            }
            _ => None,
        },
    )
}

fn holds(process: u32, socket: &Path) -> bool {
    let mut descriptors =
        fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    descriptors.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == socket))
}

fn parent(process: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}

fn call_of(process: u32) -> Option<String> {
    let variables = fs::read(format!("/proc/{process}/environ")).ok()?;
    let value = |entry| str::from_utf8(entry).ok()?.strip_prefix(CALL_VARIABLE)?.strip_prefix('=');
    variables.split(|&byte| byte == 0).find_map(value).map(|call| format!("{call:.32}"))
}
