/// Contracts are trees of small allocations, on which the system's allocator spends nearly half the time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    jobledger::cli::main()
}
