from tosakit.cli import main

raise SystemExit(main())
