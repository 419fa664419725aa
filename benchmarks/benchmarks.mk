.PHONY: bench bench-intervals sweep
BENCH := .venvs/bench/bin/python

# About half an hour. Nothing else should run meanwhile.
bench: .venvs/bench/.installed $(TFDF)/.installed
	$(BENCH) benchmarks/predictor.py
	$(BENCH) benchmarks/predictor.py --threads 1
	$(BENCH) benchmarks/predict.py
	$(BENCH) benchmarks/predict.py --threads 1 --only depth
	$(BENCH) benchmarks/booster_speed.py
	$(BENCH) benchmarks/pipeline_speed.py
	$(BENCH) benchmarks/interfaces.py
	$(BENCH) benchmarks/moments.py
	$(BENCH) benchmarks/fitting.py
	$(TFDF)/bin/python benchmarks/portable.py
	$(BENCH) benchmarks/scale.py
	$(BENCH) benchmarks/storage.py

bench-intervals: .venvs/bench/.installed
	$(BENCH) benchmarks/intervals.py $(if $(DATA),--data $(DATA))
	$(BENCH) benchmarks/distribution.py $(if $(DATA),--data $(DATA))
	$(BENCH) benchmarks/booster_intervals.py $(if $(DATA),--data $(DATA))
	$(BENCH) benchmarks/row_coverage.py
	$(BENCH) benchmarks/row_cases.py

sweep: $(CURRENT)/.installed
	$(CURRENT)/bin/python benchmarks/sweep.py --first $(or $(FIRST),0)
