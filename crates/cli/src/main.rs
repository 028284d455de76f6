fn main() -> std::process::ExitCode {
    dimsight_cli::main(std::env::args_os())
}
