//! Performs an [`Edit`]: decodes the file, applies the replacements, and saves the result in the
//! file's original encoding.

use toolgate_protocol::call::{Edit, Failure};

use super::atomic::{Parents, WriteLock};
use super::{read, replace};
use crate::cancel::Cancel;
use crate::paths::Folder;
use crate::text::Encoding;

pub(crate) fn edit(request: Edit, folder: &Folder, cancel: &Cancel) -> Result<(), Failure> {
    let target = folder.resolve(&request.path);
    let failed = |cause| target.failure("edit", &cause);
    let refused = |why: &str| target.refusal("edit", why);

    let lock = WriteLock::new(&target.path, Parents::MustExist).map_err(failed)?;
    let file = read::whole(&lock.path).map_err(failed)?;
    let encoding = Encoding::detect(&file, true).ok_or_else(|| refused("it is a binary file"))?;
    let text = encoding.decode(&file).ok_or_else(|| refused("it is not valid UTF-16"))?;

    let edited = replace::apply(&text, &request.replacements).map_err(|why| refused(&why))?;
    if edited == *text {
        return Err(refused("no changes made: the new text is the same as the old"));
    }
    let edited = encoding.encode(&edited).map_err(|character| {
        refused(&format!("it is not UTF-8, and its encoding cannot hold {character:?}"))
    })?;
    // The caller has already been told that the call failed, so the edit must not take effect now.
    if cancel.is_set() {
        return Err(refused("the call was cancelled"));
    }
    lock.replace(&edited).map_err(failed)
}
