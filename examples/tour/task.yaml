# Finds a short round trip through the cities in cities.csv, by simulated annealing.
name: world tour
workdir: .
script_file: tour.sh
env:
  EPOCHS: 160
outputs: [tour.txt]
checkpoint:
  every: 1s
timeout: 10m
