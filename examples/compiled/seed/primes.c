#include <stdio.h>

static int is_prime(long n) {
    for (long divisor = 2; divisor * divisor <= n; divisor++)
        if (n % divisor == 0) return 0;
    return 1;
}

int main(void) {
    long limit, count = 0;
    if (scanf("%ld", &limit) != 1) return 1;
    for (long n = 2; n < limit; n++) count += is_prime(n);
    printf("%ld\n", count);
    return 0;
}
