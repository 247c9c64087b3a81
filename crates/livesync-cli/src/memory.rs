//! Tuning glibc's allocator, which otherwise keeps about as much again as is in use. Other allocators need none.
#![allow(unsafe_code, reason = "libc has no safe wrapper for these two calls")]

/// Call it before any other thread starts.
#[allow(unused_variables, reason = "only glibc is tuned")]
pub fn tune(is_server: bool) {
    // SAFETY: it takes no pointer, and no other thread can be allocating yet.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        if is_server {
            // Its writers would queue for a single heap, and would have each upload's buffers mapped afresh.
            libc::mallopt(libc::M_ARENA_MAX, 4);
            libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20);
        } else {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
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
