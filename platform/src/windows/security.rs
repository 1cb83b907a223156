//! Access lists of files and folders.

use std::{ffi::c_void, io, os::windows::io::AsRawHandle, path::Path, ptr};

use windows_sys::Win32::{
    Foundation::LocalFree,
    Security::{
        ACL, Authorization::*, DACL_SECURITY_INFORMATION, GetSecurityDescriptorDacl, GetTokenInformation,
        OWNER_SECURITY_INFORMATION, PROTECTED_DACL_SECURITY_INFORMATION, PSID, SECURITY_ATTRIBUTES,
        SUB_CONTAINERS_AND_OBJECTS_INHERIT, SetFileSecurityW, TOKEN_QUERY, TOKEN_USER, TokenUser,
    },
    Storage::FileSystem::{FILE_ALL_ACCESS, FILE_GENERIC_EXECUTE, FILE_GENERIC_READ},
    System::Threading::OpenProcessToken,
};

use super::{check, check_code, job::current_process, long_form, own, wide};
use crate::access_list;

/// Memory that a call has allocated for its result.
struct Local<T>(*mut T);

impl<T> Default for Local<T> {
    fn default() -> Self {
        Self(ptr::null_mut())
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer is null, or this is the only owner of what `LocalAlloc` gave.
        unsafe { LocalFree(self.0.cast()) };
    }
}

// SAFETY: the memory belongs to no thread.
unsafe impl<T> Send for Local<T> {}

impl Local<u16> {
    /// Call it only once a call has put a text here.
    fn text(&self) -> String {
        // SAFETY: the text ends with a zero, which is not passed.
        let units = (0..).map(|place| unsafe { *self.0.add(place) }).take_while(|unit| *unit != 0);
        String::from_utf16_lossy(&Vec::from_iter(units))
    }
}

/// A security descriptor: an owner, and an access list.
pub struct Descriptor(Local<c_void>);

impl Descriptor {
    /// The text is in the language SDDL.
    pub fn parse(text: &str) -> io::Result<Self> {
        let (text, mut made) = (wide(text), Local::default());
        // SAFETY: the pointers outlive the call.
        check(unsafe {
            ConvertStringSecurityDescriptorToSecurityDescriptorW(
                text.as_ptr(),
                SDDL_REVISION_1,
                &mut made.0,
                ptr::null_mut(),
            )
        })?;
        Ok(Self(made))
    }

    pub fn of(path: &Path) -> io::Result<Self> {
        let (path, mut made) = (wide(long_form(path)?), Local::default());
        let (parts, no_id, no_list) =
            (OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the pointers are null, or outlive the call.
        check_code(unsafe {
            GetNamedSecurityInfoW(
                path.as_ptr(),
                SE_FILE_OBJECT,
                parts,
                no_id,
                no_id,
                no_list,
                no_list,
                &mut made.0,
            )
        })?;
        Ok(Self(made))
    }

    /// The access list alone, which any user may give to a new object.
    pub fn without_owner(&self) -> io::Result<Self> {
        Self::parse(&self.text(DACL_SECURITY_INFORMATION)?)
    }

    /// For a call that makes an object. It is valid while `self` lives.
    pub fn attributes(&self) -> SECURITY_ATTRIBUTES {
        let length = size_of::<SECURITY_ATTRIBUTES>() as u32;
        SECURITY_ATTRIBUTES { nLength: length, lpSecurityDescriptor: self.0.0, bInheritHandle: 0 }
    }

    fn text(&self, parts: u32) -> io::Result<String> {
        let mut text = Local::default();
        // SAFETY: the descriptor is valid, and the pointers outlive the call.
        check(unsafe {
            ConvertSecurityDescriptorToStringSecurityDescriptorW(
                self.0.0,
                SDDL_REVISION_1,
                parts,
                &mut text.0,
                ptr::null_mut(),
            )
        })?;
        Ok(text.text())
    }

    /// It is valid while `self` lives.
    fn list(&self) -> io::Result<*mut ACL> {
        let mut list = ptr::null_mut();
        // SAFETY: the descriptor is valid, and the pointers outlive the call.
        check(unsafe { GetSecurityDescriptorDacl(self.0.0, &mut 0, &mut list, &mut 0) }).map(|()| list)
    }
}

/// The id of the user that this process runs as, such as `S-1-5-19`.
fn current_user() -> io::Result<String> {
    let (mut token, mut buffer, mut text) = (ptr::null_mut(), [0usize; 32], Local::default());
    // SAFETY: the pointers outlive the calls. The buffer is aligned for a `TOKEN_USER`, and has room for any id.
    unsafe {
        check(OpenProcessToken(current_process().as_raw_handle(), TOKEN_QUERY, &mut token))?;
        let (token, size) = (own(token)?, size_of_val(&buffer) as u32);
        check(GetTokenInformation(
            token.as_raw_handle(),
            TokenUser,
            buffer.as_mut_ptr().cast(),
            size,
            &mut 0,
        ))?;
        check(ConvertSidToStringSidW((*buffer.as_ptr().cast::<TOKEN_USER>()).User.Sid, &mut text.0))?;
    }
    Ok(text.text())
}

/// # Safety
/// The list must be valid.
unsafe fn set_list(path: &Path, list: *const ACL, flags: u32) -> io::Result<()> {
    let (path, no_id) = (wide(long_form(path)?), ptr::null_mut());
    let parts = DACL_SECURITY_INFORMATION | flags;
    // SAFETY: the pointers are null, or outlive the call.
    check_code(unsafe {
        SetNamedSecurityInfoW(path.as_ptr(), SE_FILE_OBJECT, parts, no_id, no_id, list, ptr::null())
    })
}

/// Whether no person but this user and administrators can open a folder.
pub fn is_private(folder: &Path) -> io::Result<bool> {
    let text = Descriptor::of(folder)?.text(OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION)?;
    Ok(access_list::is_private(&text, &current_user()?))
}

/// Closes a folder, and all inside it, to other users. One that is closed already keeps the services that it lets in.
/// On a drive without access lists, this does nothing.
pub fn make_private(folder: &Path) -> io::Result<()> {
    if is_private(folder)? {
        return Ok(());
    }
    let (private, name) =
        (Descriptor::parse(&access_list::private(&current_user()?))?, wide(long_form(folder)?));
    // SAFETY: the list lives as long as its descriptor, and the name outlives the call.
    unsafe {
        set_list(folder, private.list()?, PROTECTED_DACL_SECURITY_INFORMATION)?;
        // The first call reaches what is inside. Under Wine, only this one drops what the folder has inherited.
        SetFileSecurityW(name.as_ptr(), DACL_SECURITY_INFORMATION, private.0.0);
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub enum Access {
    ReadAndRun,
    Full,
}

/// Lets the account of this name use a file, or a folder and all inside it.
pub fn grant_to_account(path: &Path, account: &str, access: Access) -> io::Result<()> {
    let mut name = wide(account);
    // SAFETY: the name outlives the call.
    unsafe { grant(path, TRUSTEE_IS_NAME, name.as_mut_ptr(), access) }
}

/// As [`grant_to_account`], for a security id.
///
/// # Safety
/// The id must be valid.
pub unsafe fn grant_to_id(path: &Path, id: PSID, access: Access) -> io::Result<()> {
    // SAFETY: the caller vouches for the id.
    unsafe { grant(path, TRUSTEE_IS_SID, id.cast(), access) }
}

/// # Safety
/// `who` must be a valid trustee of this form.
unsafe fn grant(path: &Path, form: TRUSTEE_FORM, who: *mut u16, access: Access) -> io::Result<()> {
    let entry = EXPLICIT_ACCESS_W {
        grfAccessPermissions: match access {
            Access::ReadAndRun => FILE_GENERIC_READ | FILE_GENERIC_EXECUTE,
            Access::Full => FILE_ALL_ACCESS,
        },
        grfAccessMode: GRANT_ACCESS,
        grfInheritance: SUB_CONTAINERS_AND_OBJECTS_INHERIT,
        Trustee: TRUSTEE_W { TrusteeForm: form, ptstrName: who, ..Default::default() },
    };
    let (old, mut new) = (Descriptor::of(path)?, Local::default());
    // SAFETY: the entry and both lists outlive the calls.
    unsafe {
        check_code(SetEntriesInAclW(1, &entry, old.list()?, &mut new.0))?;
        set_list(path, new.0, 0)
    }
}
