from triton_chaos.cli import main

main()
