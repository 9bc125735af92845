fn main() -> std::process::ExitCode {
    jobledger::cli::main()
}
