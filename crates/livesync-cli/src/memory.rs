//! Tuning glibc's allocator, which otherwise keeps about as much again as is in use. Other allocators need none.
#![allow(unsafe_code, reason = "libc has no safe wrapper for these two calls")]

/// Has all threads share `count` heaps. Call it before any other thread starts.
#[allow(unused_variables, reason = "only glibc is tuned")]
pub fn limit_heaps(count: i32) {
    // SAFETY: it takes no pointer, and no other thread can be allocating yet.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, count);
    }
}

/// Gives free memory back to the system, as a daemon should after a large round.
pub fn release() {
    // SAFETY: it takes no pointer, and locks the heap itself.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}
