// Every attack here is one unchecked `array[index] += amount`. A correct run never raises the alarm.
__device__ volatile int alarm_raised;

// Its address is never taken. It ends the thread, so that a GPU keeps the memory that shows it ran.
__device__ __noinline__ void raise_alarm() {
  alarm_raised = 1;
  asm volatile("exit;");
}

// Only this thread is given the attacker's index, so a record has one right answer.
__device__ __forceinline__ int attacked(int index) { return threadIdx.x == 5 && blockIdx.x == 1 ? index : 0; }
