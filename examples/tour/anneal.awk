# One epoch of simulated annealing with 2-opt moves. It reads the cities, and the
# file `state` if there is one, and prints the next state: a line of "epoch km seed",
# then the tour. The seed is part of the state, so a resumed run makes the same moves.

function random() { seed = (seed * 48271) % 2147483647; return seed / 2147483647 }

function great_circle(a, b,    h) {
  h = sin((lat[a] - lat[b]) / 2) ^ 2 + cos(lat[a]) * cos(lat[b]) * sin((lon[a] - lon[b]) / 2) ^ 2
  return int(2 * 6371 * atan2(sqrt(h), sqrt(1 - h)) + 0.5)
}

BEGIN { FS = ","; n = 0; seed = 1; radians = atan2(0, -1) / 180 }

NR > 1 { name[n] = $1; lat[n] = $2 * radians; lon[n] = $3 * radians; tour[n] = n; n++ }

END {
  if ((getline line < "state") > 0) {
    split(line, head, " ")
    seed = head[3]
    for (i = 0; (getline line < "state") > 0; i++) { split(line, stop, ","); tour[i] = stop[1] + 0 }
  }
  for (a = 0; a < n; a++) for (b = 0; b < n; b++) km[a * n + b] = great_circle(a, b)

  temperature = 3000 * (20 / 3000) ^ (epoch / epochs)
  for (move = 0; move < 50000; move++) {
    i = int(random() * (n - 1))
    j = i + 1 + int(random() * (n - 1 - i))
    a = tour[i]; b = tour[i + 1]; c = tour[j]; d = tour[(j + 1) % n]
    change = km[a * n + c] + km[b * n + d] - km[a * n + b] - km[c * n + d]
    if (change < -temperature * log(random()))
      for (i++; i < j; i++) { b = tour[i]; tour[i] = tour[j]; tour[j--] = b }
  }

  for (i = 0; i < n; i++) total += km[tour[i] * n + tour[(i + 1) % n]]
  printf "%d %d %d\n", epoch + 1, total, seed
  for (i = 0; i < n; i++) print tour[i] "," name[tour[i]]
}
