from trajprobe.cli import main

main()
