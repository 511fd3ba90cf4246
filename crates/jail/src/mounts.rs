//! Builds the sandbox's root file system from a [`View`].
//!
//! [`build`] first opens every source as a detached mount. [`Tree`] then switches to the new root,
//! and attaches the mounts only after the old root is gone. So no symlink on the way to a mount
//! point can lead to the host.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, StatxFlags, fstat, statx};
use rustix::mount::{self, MountAttrFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{chdir, fchdir, pivot_root};
use toolgate_protocol::handshake::Facility;
use toolgate_protocol::plan::{
    Access, MaskRule, Mount, Purpose, Select, Source, View, WORKSPACE_ALIAS,
};

use crate::caches::Caches;
use crate::devices::{DEVICE_LINKS, DEVICES};
use crate::error::{Doing, Error};
use crate::mount_api::{
    NOSUID_NODEV, READ_ONLY, attach_to, bind, copy_of, new_mount, open_exactly, overlay,
};
use crate::{masks, sys};

/// Files in `/proc` that describe the whole machine, and that user id 0 can read without any
/// capability.
const PROC_SECRETS: [&str; 8] = [
    "/proc/keys",
    "/proc/kpagecgroup",
    "/proc/kpagecount",
    "/proc/kpageflags",
    "/proc/pagetypeinfo",
    "/proc/slabinfo",
    "/proc/timer_list",
    "/proc/vmallocinfo",
];

/// Builds the new root and switches to it. Each `idmapped` mount replaces the plain mount of its
/// folder. Returns the mask rules that are still needed.
pub(crate) fn build(
    view: &View,
    idmapped: Vec<(PathBuf, OwnedFd)>,
    memory: Option<u64>,
) -> Result<Vec<MaskRule>, Error> {
    let (root, kernel_mounts) =
        prepare().map_err(|error| error.for_lack_of(Facility::Namespaces))?;
    let caches = view.caches.as_ref().map(|folders| Caches::open(folders, &view.mounts));
    let caches = caches.transpose().doing("lock a folder for the caches")?;
    let mut sources: Vec<_> = view
        .mounts
        .iter()
        .map(|mount| open_source(mount, caches.as_ref(), memory))
        .collect::<Result<_, _>>()?;
    let mut mask_rules = view.mask_rules.clone();
    for (folder, mount) in idmapped {
        // Of two mounts at one place, the later is seen.
        let top = view.mounts.iter().rposition(|mount| mount.at == folder);
        if let Some(top) = top.filter(|&top| view.mounts[top].purpose == Purpose::System) {
            sources[top] = Some(mount);
            mask_rules.retain(|rule| {
                rule.folder != folder || !matches!(rule.select, Select::NotWorldReadable)
            });
        }
    }
    let mut tree = Tree::pivot_to(&root).doing("switch to the new root")?;

    for (at, mount) in &kernel_mounts {
        tree.attach(mount, Path::new(at)).doing(format_args!("mount {at}"))?;
    }
    for (at, target) in DEVICE_LINKS {
        symlink(target, at).doing(format_args!("link {at}"))?;
    }
    masks::create_sources().doing("create the masks")?;
    for secret in PROC_SECRETS {
        masks::hide(Path::new(secret)).doing(format_args!("hide {secret}"))?;
    }
    for (mount, source) in view.mounts.iter().zip(&sources) {
        tree.place(mount, source.as_ref()).doing(format_args!("mount {}", mount.at.display()))?;
    }
    for MaskRule { folder, .. } in &mask_rules {
        tree.pin_in_home(folder).doing(format_args!("pin {}", folder.display()))?;
    }
    if let Some(folder) = &view.aliased {
        open_exactly(folder)
            .and_then(|folder| tree.attach(&copy_of(folder)?, Path::new(WORKSPACE_ALIAS)))
            .doing(format_args!("mount {WORKSPACE_ALIAS}"))?;
    }
    let private = view.mounts.iter().zip(&sources).filter_map(|(mount, source)| {
        source
            .as_ref()
            .filter(|_| mount.purpose == Purpose::Private && mount.access == Access::Read)
    });
    let make_read_only = |mount| sys::restrict_mount(mount, READ_ONLY, false);
    private.chain([&root]).try_for_each(make_read_only).doing("make the root read-only")?;
    Ok(mask_rules)
}

type KernelMount = (&'static str, OwnedFd);

/// Makes the new root, and what every sandbox has under `/proc` and `/dev`.
fn prepare() -> Result<(OwnedFd, Vec<KernelMount>), Error> {
    // Without this, a file system that the host mounts later would appear in the sandbox, and be
    // writable.
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .doing("detach from the host's mounts")?;
    let root = new_mount("tmpfs", &[("mode", "755")], NOSUID_NODEV).doing("create the new root")?;

    // Read-only, since root needs no capability to write to `/proc/sys`.
    let proc = new_mount("proc", &[], READ_ONLY).doing("mount a private /proc")?;
    let terminals = new_mount("devpts", &[("ptmxmode", "666")], MountAttrFlags::MOUNT_ATTR_NOSUID)
        .doing("mount a private /dev/pts")?;
    let mut mounts = vec![("/proc", proc), ("/dev/pts", terminals)];
    for device in DEVICES {
        // The device still takes writes; its mode and owner on the host cannot be changed.
        let mount = bind(Path::new(device), MountAttrFlags::MOUNT_ATTR_RDONLY);
        mounts.push((device, mount.doing(format_args!("mount {device}"))?));
    }
    Ok((root, mounts))
}

fn open_source(
    mount: &Mount,
    caches: Option<&Caches>,
    memory: Option<u64>,
) -> Result<Option<OwnedFd>, Error> {
    // Mount points must still be created in the private folders, so `build` makes those folders
    // read-only last.
    let is_writable = mount.access == Access::Write || mount.purpose == Purpose::Private;
    let attributes = if is_writable { NOSUID_NODEV } else { READ_ONLY };
    // Files in a tmpfs count against the memory limit, and killing a process does not free them. So
    // the four scratch folders together must leave enough memory to run a command that empties
    // them.
    let size = memory.map_or("50%".to_owned(), |bytes| (bytes / 5).to_string());
    match &mount.source {
        Source::Host(path) => {
            bind(path, attributes).map(Some).doing(format_args!("open {}", path.display()))
        }
        Source::Overlay { lower, upper, work } => {
            overlay([lower, upper, work].map(PathBuf::as_path), attributes)
                .map(Some)
                .doing(format_args!("overlay {}", lower.display()))
        }
        Source::Cache { lower, name } => {
            let caches = caches.expect("a view with caches has a folder for them");
            caches
                .mount(name, lower.as_deref(), attributes)
                .map(Some)
                .doing(format_args!("show the cache {name}"))
        }
        Source::Scratch => new_mount("tmpfs", &[("mode", "1777"), ("size", &size)], attributes)
            .map(Some)
            .doing(format_args!("create {}", mount.at.display())),
        Source::Text(_) | Source::Link(_) => Ok(None),
    }
}

/// The new root while it is being filled.
struct Tree {
    /// The ids of the mounts that belong to the sandbox. Mount points may be created only in these.
    own_mounts: Vec<u64>,
    /// The mounts attached so far, outermost first. A mount's purpose is recorded only if an
    /// earlier agent could have left symlinks in the mount.
    placed: Vec<(PathBuf, Option<Purpose>)>,
}

impl Tree {
    fn pivot_to(root: &OwnedFd) -> io::Result<Self> {
        attach_to(root, open_exactly(Path::new("/proc"))?)?;
        fchdir(root)?;
        // With the same path twice, `pivot_root` mounts the old root on top of the new one.
        // Unmounting `.` then removes the old root.
        pivot_root(".", ".")?;
        mount::unmount(".", UnmountFlags::DETACH)?;
        chdir("/")?;
        Ok(Self { own_mounts: vec![mount_id(root, "".as_ref())?], placed: Vec::new() })
    }

    fn place(&mut self, mount: &Mount, detached: Option<&OwnedFd>) -> io::Result<()> {
        self.reject_agent_symlinks(&mount.at)?;
        let is_written =
            matches!(mount.source, Source::Host(_) | Source::Overlay { .. } | Source::Cache { .. })
                && (mount.access == Access::Write || mount.purpose == Purpose::Private);
        self.placed.push((mount.at.clone(), is_written.then_some(mount.purpose)));
        match (&mount.source, detached) {
            (_, Some(detached)) => {
                if mount.purpose == Purpose::Private {
                    self.own_mounts.push(mount_id(detached, "".as_ref())?);
                }
                self.attach(detached, &mount.at)
            }
            (Source::Link(target), None) => {
                self.create_parents(&mount.at)?;
                symlink(target, &mount.at)
            }
            (Source::Text(text), None) => {
                // The text goes into a temporary file that is then mounted, so that it can also
                // cover a file of the host.
                let temporary = Path::new("/draft");
                fs::write(temporary, text)?;
                fs::set_permissions(temporary, fs::Permissions::from_mode(Source::mode_of(text)))?;
                self.attach(&bind(temporary, READ_ONLY)?, &mount.at)?;
                fs::remove_file(temporary)
            }
            (_, None) => {
                unreachable!("opened before the pivot")
            }
        }
    }

    fn enclosing_writable_mount(&self, path: &Path) -> Option<Purpose> {
        let mut enclosing = self.placed.iter().filter(|(at, _)| path != at && path.starts_with(at));
        enclosing.next_back()?.1
    }

    /// Deals with symlinks on the path to `at` that the agent could have made: removes those in a
    /// private folder, and fails on the others. Such a symlink would redirect the mount, which
    /// could then cover a file that a mask rule has to find.
    fn reject_agent_symlinks(&self, at: &Path) -> io::Result<()> {
        for part in Vec::from_iter(at.ancestors()).into_iter().rev() {
            match part.is_symlink().then(|| self.enclosing_writable_mount(part)).flatten() {
                Some(Purpose::Private) => fs::remove_file(part)?,
                Some(_) => {
                    let why = format!("{} is a link that the agent can change", part.display());
                    return Err(io::Error::other(why));
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Pins the ancestors of `at` that lie in the private home. A mask rule finds its folder by
    /// path, so those ancestors must not be renamed.
    fn pin_in_home(&self, at: &Path) -> io::Result<()> {
        let is_in_home =
            |folder: &&Path| self.enclosing_writable_mount(folder) == Some(Purpose::Private);
        at.ancestors().skip(1).filter(is_in_home).try_for_each(masks::pin)
    }

    fn attach(&self, mount: &OwnedFd, at: &Path) -> io::Result<()> {
        if !at.try_exists()? {
            self.create_parents(at)?;
            let is_folder = FileType::from_raw_mode(fstat(mount)?.st_mode).is_dir();
            let made =
                if is_folder { fs::create_dir(at) } else { fs::File::create_new(at).map(drop) };
            // Another sandbox with the same home may be starting too.
            made.or_else(|cause| if at.exists() { Ok(()) } else { Err(cause) })?;
        }
        attach_to(mount, rustix::fs::open(at, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
    }

    /// Creates the parents of `at`, but never in a folder of the host.
    fn create_parents(&self, at: &Path) -> io::Result<()> {
        let nearest = at.ancestors().skip(1).find_map(|folder| mount_id(CWD, folder).ok());
        if !nearest.is_some_and(|mount| self.own_mounts.contains(&mount)) {
            return Err(io::Error::other(
                "it does not exist, and would have to be created in a folder of the host",
            ));
        }
        at.parent().map_or(Ok(()), fs::create_dir_all)
    }
}

fn mount_id(folder: impl AsFd, path: &Path) -> io::Result<u64> {
    Ok(statx(folder, path, AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}
