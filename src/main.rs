fn main() -> std::process::ExitCode {
    pipit::cli::main()
}
