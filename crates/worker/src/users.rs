//! Lets a worker that is root do a call's work as another user.
//!
//! On Linux each thread has ids of its own. So [`User::run`] starts a thread, gives that thread the user's ids, and
//! ends it with the work. A program that the thread starts inherits those ids.

use std::io;
use std::path::PathBuf;

use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use toolgate_protocol::call::{ErrorKind, Failure};

#[derive(Debug, PartialEq)]
pub(crate) struct User {
    pub(crate) id: Uid,
    pub(crate) group: Gid,
    groups: Vec<Gid>,
    /// Absent for a number that `/etc/passwd` does not have.
    pub(crate) account: Option<Account>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Account {
    pub(crate) name: String,
    pub(crate) home: PathBuf,
}

/// Returns `None` if the worker's own ids will do. `default` is present if the worker can act as any user.
pub(crate) fn choose(asked: Option<&str>, default: Option<&str>) -> Result<Option<User>, Failure> {
    let Some(name) = asked.or(default) else { return Ok(None) };
    // A static program cannot load the system's name services. Commands add users, so nothing is cached.
    let read =
        |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
    let user = User::find(name, &read("/etc/passwd"), &read("/etc/group"));
    match (user, default) {
        (Some(user), _) if user.id == geteuid() && !name.contains(':') => Ok(None),
        (Some(user), Some(_)) => Ok(Some(user)),
        (None, Some(_)) => {
            Err(Failure::of_kind(ErrorKind::UnknownUser, format!("there is no user {name:.100}")))
        }
        (_, None) => Err(Failure::of_kind(
            ErrorKind::UnsupportedUser,
            format!(
                "cannot act as the user {name:.100}: only a sandbox with `root` has more than one user"
            ),
        )),
    }
}

impl User {
    /// `name` is `NAME[:GROUP]`, where each part may be a number, as for `docker exec --user`.
    fn find(name: &str, passwd: &str, group_file: &str) -> Option<Self> {
        let (name, group) = name.split_once(':').map_or((name, None), |(a, b)| (a, Some(b)));
        let rows =
            |text| Vec::from_iter(str::lines(text).map(|line| Vec::from_iter(line.split(':'))));
        let (accounts, groups) = (rows(passwd), rows(group_file));
        let is_named = |row: &[&str], name| row.len() >= 4 && (row[0] == name || row[2] == name);
        // The highest id means "no change" to the kernel.
        let number = |text: &str| text.parse::<u32>().ok().filter(|&id| id != u32::MAX);

        let account = accounts.iter().find(|row| row.len() >= 6 && is_named(row, name));
        let id = number(account.map_or(name, |row| row[2]))?;
        let own_group = match group {
            Some(name) => groups.iter().find(|row| is_named(row, name)).map_or(name, |row| row[2]),
            None => account.map_or("0", |row| row[3]),
        };
        let has_member = |row: &&Vec<&str>| {
            let members = row.get(3).into_iter().flat_map(|members| members.split(','));
            group.is_none() && members.into_iter().any(|it| account.is_some_and(|row| row[0] == it))
        };
        let ids = groups.iter().filter(has_member).map(|row| row[2]).chain([own_group]);
        Some(Self {
            id: Uid::from_raw(id),
            group: Gid::from_raw(number(own_group)?),
            groups: ids.filter_map(number).map(Gid::from_raw).collect(),
            account: account.map(|row| Account { name: row[0].into(), home: row[5].into() }),
        })
    }

    pub(crate) fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        let runtime = tokio::runtime::Handle::current();
        let switch_and_work = || {
            let _entered = runtime.enter();
            set_thread_groups(&self.groups)?;
            set_thread_res_gid(self.group, self.group, self.group)?;
            set_thread_res_uid(self.id, self.id, self.id)?;
            Ok(work())
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, switch_and_work)?;
            thread.join().map_err(|_| io::Error::other("the tool crashed"))?
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_named_as_for_docker() {
        let passwd = "root:x:0:0::/root:/bin/sh\nbroken\napp:x:7:8::/home/app:/bin/sh";
        let groups = "staff:x:50:other,app\nempty:x:60:\n:";
        let ids = |name| {
            let user = User::find(name, passwd, groups)?;
            let groups = Vec::from_iter(user.groups.iter().map(|id| id.as_raw()));
            Some((user.id.as_raw(), user.group.as_raw(), groups))
        };
        assert_eq!(ids("app"), Some((7, 8, vec![50, 8])));
        assert_eq!(ids("7"), ids("app"));
        assert_eq!(ids("app:empty"), Some((7, 60, vec![60])));
        assert_eq!(ids("9"), Some((9, 0, vec![0])));
        assert_eq!(ids("9:9"), Some((9, 9, vec![9])));
        for unknown in ["nobody", "broken", "", "app:none", "4294967295", "7:4294967295"] {
            assert_eq!(ids(unknown), None, "{unknown}");
        }
    }
}
