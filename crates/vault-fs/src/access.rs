//! Who may use a file that we put in the vault.
//!
//! It was made elsewhere, so it has neither what the old file had nor what its folder gives. Every step here may be
//! refused, by a file system without owners or because only root may give a file away. The content matters more.

pub(crate) use system::{Inheritance, give_to_parents_owner, take_over};

#[cfg(any(target_os = "linux", target_os = "macos"))]
mod system {
    use std::fs::{File, Permissions};
    use std::io;
    use std::os::unix::fs::{PermissionsExt, fchown};

    use cap_std::fs::{Dir, Metadata, MetadataExt};
    use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};

    use crate::location::Location;

    const ACL: &str = "system.posix_acl_access";
    const DEFAULT_ACL: &str = "system.posix_acl_default";
    const SET_GROUP_ID: u32 = 0o2000;
    const GROUP_WRITES: u32 = 0o020;

    /// What a folder gives to a file that is created in it.
    pub(crate) struct Inheritance {
        folder: Metadata,
        acl: Option<Vec<u8>>,
    }

    impl Inheritance {
        pub fn of(dir: &Dir) -> io::Result<Self> {
            let acl = dir.open(".").ok().and_then(|dir| attribute(&dir.into_std(), DEFAULT_ACL.as_bytes()));
            Ok(Self { folder: dir.dir_metadata()?, acl })
        }

        pub fn give_to(&self, new: &Location, now: &Metadata) -> io::Result<()> {
            let Self { folder, acl } = self;
            let lacks_group = folder.mode() & SET_GROUP_ID != 0 && folder.gid() != now.gid();
            if folder.uid() == now.uid() && !lacks_group && acl.is_none() {
                return Ok(());
            }
            let file = new.open()?;
            if let Some(acl) = acl
                && fsetxattr(&file, ACL, acl, XattrFlags::empty()).is_ok()
            {
                file.set_permissions(Permissions::from_mode(file.metadata()?.permissions().mode() & 0o666))?;
            }
            let is_given =
                folder.uid() != now.uid() && fchown(&file, Some(folder.uid()), Some(folder.gid())).is_ok();
            if lacks_group && !is_given { fchown(&file, None, Some(folder.gid())) } else { Ok(()) }
        }
    }

    /// Gives `new` the owner, group, mode and extended attributes of `old`.
    pub(crate) fn take_over(new: &Location, old: &Location, was: &Metadata) -> io::Result<()> {
        let (file, mut mode) = (new.open()?, was.mode() & 0o777);
        let _ = fremovexattr(&file, ACL);
        if let Ok(old) = old.open() {
            let names = filled(|buffer| flistxattr(&old, buffer)).unwrap_or_default();
            // Those under `security.` vouch for the old content or grant it privileges, apart from the labels.
            let is_copied = |name: &&[u8]| {
                !name.starts_with(b"security.") || matches!(*name, b"security.selinux" | b"security.NTACL")
            };
            for name in names.split(|byte| *byte == 0).filter(is_copied) {
                let _ =
                    attribute(&old, name).map(|value| fsetxattr(&file, name, &value, XattrFlags::empty()));
            }
        }
        if fchown(&file, Some(was.uid()), Some(was.gid())).is_err()
            && fchown(&file, None, Some(was.gid())).is_ok()
            && Metadata::from_file(&file)?.uid() != was.uid()
            && old
                .dir
                .dir_metadata()
                .is_ok_and(|dir| dir.gid() == was.gid() && dir.mode() & GROUP_WRITES != 0)
        {
            // The owner now reaches the note only through the group, which could replace it anyway.
            mode |= (mode & 0o600) >> 3;
        }
        file.set_permissions(Permissions::from_mode(mode))
    }

    /// Under root, gives a new folder to the owner of its parent.
    pub(crate) fn give_to_parents_owner(parent: &Dir, new: &Dir) -> io::Result<()> {
        let parent = parent.dir_metadata()?;
        if new.dir_metadata()?.uid() == parent.uid() {
            return Ok(());
        }
        fchown(new.open(".")?, Some(parent.uid()), Some(parent.gid()))
    }

    fn attribute(file: &File, name: &[u8]) -> Option<Vec<u8>> {
        filled(|buffer| fgetxattr(file, name, buffer))
    }

    /// The bytes that `read` puts in a buffer, which is as large as Linux allows.
    fn filled(read: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> Option<Vec<u8>> {
        let mut buffer = [0; 1 << 16];
        read(&mut buffer).ok().map(|length| buffer[..length].to_vec())
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
mod system {
    use std::io;

    use cap_std::fs::{Dir, Metadata};

    use crate::location::Location;

    pub(crate) struct Inheritance;

    impl Inheritance {
        pub fn of(_: &Dir) -> io::Result<Self> {
            Ok(Self)
        }

        pub fn give_to(&self, _: &Location, _: &Metadata) -> io::Result<()> {
            Ok(())
        }
    }

    pub(crate) fn take_over(new: &Location, _: &Location, was: &Metadata) -> io::Result<()> {
        new.dir.set_permissions(&new.name, was.permissions())
    }

    pub(crate) fn give_to_parents_owner(_: &Dir, _: &Dir) -> io::Result<()> {
        Ok(())
    }
}
