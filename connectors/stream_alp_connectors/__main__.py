from stream_alp_connectors.cli import main

main()
