; What each thread of an OpenMP team runs: its share of a kernel's parts. threads.py writes the struct.

; The kernel's arguments follow it.
%Launch = type {
  ptr,  ; the kernel
  i64,  ; parts
  ptr,  ; omp_get_thread_num
  ptr   ; omp_get_num_threads
}

; A team may be smaller than was asked for, as inside another parallel region.
define void @run_parts(ptr %launch) {
start:
  %fields = load %Launch, ptr %launch
  %kernel = extractvalue %Launch %fields, 0
  %parts = extractvalue %Launch %fields, 1
  %get_thread = extractvalue %Launch %fields, 2
  %get_threads = extractvalue %Launch %fields, 3
  %arguments = getelementptr %Launch, ptr %launch, i64 1
  %thread = call i32 %get_thread()
  %threads = call i32 %get_threads()
  %first = zext i32 %thread to i64
  %stride = zext i32 %threads to i64
  br label %test

test:
  %part = phi i64 [ %first, %start ], [ %next, %run ]
  %more = icmp ult i64 %part, %parts
  br i1 %more, label %run, label %done

run:
  call i32 %kernel(i64 %part, i64 %parts, ptr %arguments)
  %next = add i64 %part, %stride
  br label %test

done:
  ret void
}
