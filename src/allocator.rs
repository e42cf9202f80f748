//! Tunes glibc's allocator for `run`, whose threads pass batches of several megabytes to each other.

/// By default each thread gets an arena, and each arena keeps room for the largest batches that it
/// has seen. glibc also returns a batch's pages to the kernel, which must clear them for the next.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn tune() {
    for (parameter, value) in [
        (libc::M_ARENA_MAX, 1),
        (libc::M_MMAP_THRESHOLD, 4 << 20),
        (libc::M_TRIM_THRESHOLD, 16 << 20),
    ] {
        // SAFETY: the call takes no pointer, and is made before the process starts a thread.
        unsafe { libc::mallopt(parameter, value) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn tune() {}
