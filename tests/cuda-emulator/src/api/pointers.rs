//! Pointers that C callers pass. Only such a caller can make one, and it promises that the pointer is
//! null or valid, for as many elements as the call says.

use std::ffi::{CStr, c_char};

use crate::status::{Result, Status, valid};

#[repr(transparent)]
pub struct In<T>(*const T);

impl<T> In<T> {
    pub fn get(&self) -> Result<&T> {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ref() }.ok_or(Status::INVALID_VALUE)
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// # Safety
    ///
    /// The call's contract gives the array at least `len` elements.
    pub unsafe fn slice(&self, len: usize) -> Result<&[T]> {
        if len == 0 {
            return Ok(&[]);
        }
        valid(!self.is_null())?;
        // SAFETY: the pointer is not null, and our caller vouches for the length.
        Ok(unsafe { std::slice::from_raw_parts(self.0, len) })
    }
}

/// A string that ends in a NUL.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn bytes(&self) -> Result<&[u8]> {
        valid(!self.0.is_null())?;
        // SAFETY: the caller's promise.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub fn get(&self) -> Result<&str> {
        str::from_utf8(self.bytes()?).map_err(|_| Status::INVALID_VALUE)
    }

    pub fn address(&self) -> usize {
        self.0.expose_provenance()
    }
}

#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn address(&self) -> usize {
        self.0.addr()
    }

    pub fn set(&self, value: T) -> Result {
        self.set_with(|| Ok(value))
    }

    /// Makes the value only if there is somewhere to put it.
    pub fn set_with(&self, make: impl FnOnce() -> Result<T>) -> Result {
        valid(!self.is_null())?;
        let value = make()?;
        // SAFETY: the caller's promise.
        unsafe { self.0.write(value) };
        Ok(())
    }

    /// # Safety
    ///
    /// The call's contract makes this an input too.
    pub unsafe fn get(&self) -> Result<T> {
        // SAFETY: our caller vouches that it is initialised.
        unsafe { self.0.as_ref() }.copied().ok_or(Status::INVALID_VALUE)
    }

    /// # Safety
    ///
    /// The call's contract gives the array room for all the values.
    pub unsafe fn set_all(&self, values: impl IntoIterator<Item = T>) -> Result {
        valid(!self.is_null())?;
        for (index, value) in values.into_iter().enumerate() {
            // SAFETY: our caller vouches for the room.
            unsafe { self.0.add(index).write(value) };
        }
        Ok(())
    }
}

/// As much of `text` as fits in a buffer of `room` bytes, with its NUL.
pub fn truncated(text: &str, room: usize) -> impl Iterator<Item = u8> {
    text.bytes().take(room.saturating_sub(1)).chain([0]).take(room)
}
