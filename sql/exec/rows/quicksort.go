package rows

import "slices"

// quicksort is that of Bentley and McIlroy, "Engineering a Sort Function" (1993). It is quick where keys repeat, as those
// of a window's partitions do. PostgreSQL uses it too, so that functions such as first_value pick the same one among peers.
// Below a depth it gives way to a sort that cannot take quadratic time.
func quicksort[T any](list []T, compare func(a, b T) int, depth int) {
	const fewest = 7
	switch {
	case len(list) < fewest:
		slices.SortStableFunc(list, compare)
	case slices.IsSortedFunc(list, compare):
	case depth == 0:
		slices.SortFunc(list, compare)
	default:
		p := len(list) / 2
		if len(list) > fewest {
			p = pivot(list, compare)
		}
		list[0], list[p] = list[p], list[0]
		less, greater := partition(list, compare)
		quicksort(less, compare, depth-1)
		quicksort(greater, compare, depth-1)
	}
}

// pivot returns the place of the median of three elements, or in a long list of three such medians.
func pivot[T any](list []T, compare func(a, b T) int) int {
	const long = 40
	median := func(a, b, c int) int {
		rising := compare(list[a], list[b]) < 0
		switch next := compare(list[b], list[c]); {
		case rising && next < 0, !rising && next > 0:
			return b
		case rising == (compare(list[a], list[c]) < 0):
			return c
		}
		return a
	}
	first, middle, last := 0, len(list)/2, len(list)-1
	if step := len(list) / 8; len(list) > long {
		first, middle, last = median(first, step, 2*step), median(middle-step, middle, middle+step), median(last-2*step, last-step, last)
	}
	return median(first, middle, last)
}

// partition arranges a list around its first element, and returns the parts before and after those that equal it.
func partition[T any](list []T, compare func(a, b T) int) (less, greater []T) {
	swap := func(i, j, count int) {
		for k := range count {
			list[i+k], list[j+k] = list[j+k], list[i+k]
		}
	}
	// Equal elements gather at the ends, outside front and back, while low and high close in.
	front, low, high, back := 1, 1, len(list)-1, len(list)-1
	for ; ; low, high = low+1, high-1 {
		for ; low <= high; low++ {
			if c := compare(list[low], list[0]); c > 0 {
				break
			} else if c == 0 {
				swap(front, low, 1)
				front++
			}
		}
		for ; low <= high; high-- {
			if c := compare(list[high], list[0]); c < 0 {
				break
			} else if c == 0 {
				swap(high, back, 1)
				back--
			}
		}
		if low > high {
			break
		}
		swap(low, high, 1)
	}
	lesser, greaters := low-front, back-high
	count := min(front, lesser)
	swap(0, low-count, count)
	count = min(greaters, len(list)-1-back)
	swap(low, len(list)-count, count)
	return list[:lesser], list[len(list)-greaters:]
}
