//! Process-wide settings that a program applies at start-up.

/// Configures malloc to retain freed memory. Otherwise page-fault handling would exceed the operators' run time.
pub fn configure_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // A single arena maximises memory reuse, but with many cores its lock would serialise the threads.
        let arena_count = std::thread::available_parallelism().map_or(1, |cores| match cores.get() {
            ..=4 => 1,
            count => count as i32,
        });
        let heap = [(libc::M_MMAP_MAX, 0), (libc::M_TRIM_THRESHOLD, -1), (libc::M_TOP_PAD, 64 << 20)];
        for (setting, value) in heap.into_iter().chain([(libc::M_ARENA_MAX, arena_count)]) {
            // SAFETY: `mallopt` takes only integers, and locks the allocator internally.
            unsafe { libc::mallopt(setting, value) };
        }
    }
}

/// Returns the CPU model name, or the architecture if `/proc/cpuinfo` has none.
pub fn read_cpu_name() -> String {
    let cpu_info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let mut fields = cpu_info.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    };
    match (field("model name"), field("cpu family").zip(field("model"))) {
        (Some(name), Some((family, model))) => format!("{name} (family {family}, model {model})"),
        (name, _) => name.unwrap_or(std::env::consts::ARCH).into(),
    }
}

/// Sets the thread count; `None` means one per core. It has no effect after the first operator call.
pub fn set_thread_count(count: Option<usize>) {
    disable_candle_pool();
    // This fails only if the global pool already exists, in which case that pool is used.
    rayon::ThreadPoolBuilder::new().num_threads(count.unwrap_or(0)).build_global().ok();
}

/// Prevents candle from starting its own thread pool, whose spinning threads would compete with rayon's.
///
/// candle reads this setting only from the environment, which is safe to modify only in a single-threaded process.
/// [`set_thread_count`] calls this function, so only a program that spawns threads earlier needs to.
pub fn disable_candle_pool() {
    if std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1) {
        // SAFETY: the process has no other thread that could read the environment.
        unsafe { std::env::set_var("CANDLE_NUM_THREADS", "1") };
    }
}
