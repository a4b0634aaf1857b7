-- A store of schema version 1, from pg_dump. Every later release must open it, so never edit it.
CREATE TABLE public.jido_records (
    run_id text NOT NULL,
    seq bigint NOT NULL,
    kind text NOT NULL,
    branch text NOT NULL,
    next_node text,
    created_at double precision NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE public.jido_runs (
    run_id text NOT NULL,
    graph text NOT NULL,
    version text NOT NULL,
    status text NOT NULL,
    pending bytea NOT NULL,
    updated_at double precision NOT NULL,
    owner bigint NOT NULL,
    expires_at double precision,
    holder text
);
CREATE TABLE public.jido_schema (
    application text NOT NULL,
    version integer NOT NULL
);
CREATE TABLE public.jido_snapshots (
    run_id text NOT NULL,
    seq bigint NOT NULL,
    data bytea NOT NULL
);
INSERT INTO public.jido_records VALUES ('long', 0, 'start', '', NULL, 1798882186.1409168, '\x8716fab1c198c40093000092a86964656e74697479a373657493000092c0c093000094a66f726465727301a57368617065a56e6f6e636593040191049300009181a16e00940103910091019307029102');
INSERT INTO public.jido_records VALUES ('long', 1, 'route', '', 'work', 1798882186.2387264, '\x3fba6cad80');
INSERT INTO public.jido_records VALUES ('long', 2, 'node', '', NULL, 1798882186.238753, '\x3b28622b81a373657481a16e01');
INSERT INTO public.jido_records VALUES ('long', 3, 'route', '', 'work', 1798882186.2506506, '\x3fba6cad80');
INSERT INTO public.jido_records VALUES ('long', 4, 'node', '', NULL, 1798882186.250676, '\xa221339181a373657481a16e02');
INSERT INTO public.jido_records VALUES ('long', 5, 'route', '', 'ask', 1798882186.2545483, '\x3fba6cad80');
INSERT INTO public.jido_records VALUES ('long', 6, 'pause', '', NULL, 1798882186.254572, '\x122850d782a46e6f6465a361736ba576616c756581a6616d6f756e7428');
INSERT INTO public.jido_records VALUES ('run', 0, 'start', '', 'first', 1798882187.6509926, '\x5244d45dc198c40093000092a86964656e74697479a373657493000092c0c093000094a5746872656501b036643933333564393130653934643032b06636653465376232653630316166323393040191049300009180940103910091019307029102');
INSERT INTO public.jido_records VALUES ('run', 1, 'node', '', 'second', 1798882187.7442093, '\xad8f6f8b81a373657481a36c6f6791ab6166746572206669727374');
INSERT INTO public.jido_runs VALUES ('long', 'orders', '1', 'paused', '\x1d38eb5ec194c40093000093aa6e6f6e63652d322d7131a361736b81a6616d6f756e742893040191039303019101', 1798882186.2546778, 2340033516568451246, 0, NULL);
INSERT INTO public.jido_runs VALUES ('run', 'three', '1', 'running', '\x220d7cc990', 1798882187.6510417, 1608279439700441748, 0, NULL);
INSERT INTO public.jido_schema VALUES ('jido_actors', 1);
INSERT INTO public.jido_snapshots VALUES ('long', 6, '\x618448b4c19ec40093000094a3736574a372756ea4726f6f74a87175657374696f6e93000094c0c0c0c0930000dc0013a16ea56772617068a776657273696f6ea57368617065a56e6f6e6365a473746570ab6c61746573745f6b696e64aa737465707065645f6174a86578656375746564a473746570ab706172656e745f73746570a46e6f6465a46e657874aa64697265637469766573a57669736974a8617474656d707473a7616e7377657273a8696e5f646f756274a772656675736564930000dc001302a66f726465727301a57368617065a56e6f6e636502a46e6f6465cb41dace30e2900b13020201a4776f726ba361736bc00200c0c2c09300009190930000909304019100940103910d91109307029301080a93000093aa6e6f6e63652d322d7131a361736b81a6616d6f756e742893040191039401039300010291039307029104');
ALTER TABLE ONLY public.jido_records
    ADD CONSTRAINT jido_records_pkey PRIMARY KEY (run_id, seq);
ALTER TABLE ONLY public.jido_runs
    ADD CONSTRAINT jido_runs_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY public.jido_snapshots
    ADD CONSTRAINT jido_snapshots_pkey PRIMARY KEY (run_id);
CREATE INDEX jido_runs_by_status ON public.jido_runs USING btree (status, updated_at);
