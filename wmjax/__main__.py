from wmjax.cli import main

main()
