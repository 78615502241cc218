; Runs the steps of a plan. steps.py writes these structs.

; A plan starts with this. Its regions follow, and then its steps.
%Head = type {
  ptr,  ; the CUDA context, or null on a CPU
  ptr,  ; cuCtxGetCurrent
  ptr,  ; cuCtxPushCurrent
  ptr,  ; cuCtxPopCurrent
  i64,  ; regions
  i64,  ; steps, at least one
  i64   ; words in the longest body
}

; Where a region of memory lies: which of the call's addresses, and how many bytes past it.
%Region = type { i64, i64 }

; A step starts with this. Its body follows, and then its relocations.
%Step = type {
  i32,  ; words in the body
  i32,  ; relocations, at least one
  i64   ; the bits of the function's result that mean failure
}

; A body starts with a function and its four arguments. Those may point to the rest of the body.
%Call = type { ptr, i64, i64, i64, i64 }

; Asks for a region's address to be added to the 64 bits at a byte position of the body.
%Relocation = type { i32, i32 }

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; Returns 0, or else the number of the step that failed, shifted left by 32 bits, with its result.
; The plan is only read, so several threads can replay it at once.
define i64 @replay(ptr %plan, ptr %addresses) {
start:
  %head = load %Head, ptr %plan
  %context = extractvalue %Head %head, 0
  %region_count = extractvalue %Head %head, 4
  %step_count = extractvalue %Head %head, 5
  %longest = extractvalue %Head %head, 6
  %regions = getelementptr %Head, ptr %plan, i64 1
  %steps = getelementptr %Region, ptr %regions, i64 %region_count
  %current = alloca ptr
  %bases = alloca i64, i64 %region_count
  %body = alloca i64, i64 %longest, align 16
  store ptr %body, ptr %bases  ; region 0 is the body itself
  br label %locate

locate:
  %r = phi i64 [ 1, %start ], [ %next_r, %locate ]
  %region_at = getelementptr %Region, ptr %regions, i64 %r
  %region = load %Region, ptr %region_at
  %slot = extractvalue %Region %region, 0
  %offset = extractvalue %Region %region, 1
  %address_at = getelementptr i64, ptr %addresses, i64 %slot
  %address = load i64, ptr %address_at
  %base = add i64 %address, %offset
  %base_at = getelementptr i64, ptr %bases, i64 %r
  store i64 %base, ptr %base_at
  %next_r = add i64 %r, 1
  %more_regions = icmp ult i64 %next_r, %region_count
  br i1 %more_regions, label %locate, label %located

located:
  %on_cpu = icmp eq ptr %context, null
  br i1 %on_cpu, label %ready, label %compare_contexts

compare_contexts:
  %get_current = extractvalue %Head %head, 1
  store ptr null, ptr %current
  call i32 %get_current(ptr %current)
  %found = load ptr, ptr %current
  %is_current = icmp eq ptr %found, %context
  br i1 %is_current, label %ready, label %push

push:
  %push_current = extractvalue %Head %head, 2
  call i32 %push_current(ptr %context)
  br label %ready

ready:
  %pushed = phi i1 [ false, %located ], [ false, %compare_contexts ], [ true, %push ]
  br label %step

step:
  %s = phi i64 [ 0, %ready ], [ %next_s, %go_on ]
  %step_at = phi ptr [ %steps, %ready ], [ %next_relocation_at, %go_on ]
  %fields = load %Step, ptr %step_at
  %words = extractvalue %Step %fields, 0
  %relocation_count = extractvalue %Step %fields, 1
  %failure_bits = extractvalue %Step %fields, 2
  %source = getelementptr %Step, ptr %step_at, i64 1
  %relocations = getelementptr i64, ptr %source, i32 %words
  %wide_words = zext i32 %words to i64
  %bytes = mul i64 %wide_words, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %body, ptr %source, i64 %bytes, i1 false)
  br label %relocate

relocate:
  %left = phi i32 [ %relocation_count, %step ], [ %next_left, %relocate ]
  %relocation_at = phi ptr [ %relocations, %step ], [ %next_relocation_at, %relocate ]
  %relocation = load %Relocation, ptr %relocation_at
  %position = extractvalue %Relocation %relocation, 0
  %number = extractvalue %Relocation %relocation, 1
  %field_at = getelementptr i8, ptr %body, i32 %position
  %addend = load i64, ptr %field_at, align 1
  %its_base_at = getelementptr i64, ptr %bases, i32 %number
  %its_base = load i64, ptr %its_base_at
  %field = add i64 %its_base, %addend
  store i64 %field, ptr %field_at, align 1
  %next_relocation_at = getelementptr %Relocation, ptr %relocation_at, i64 1
  %next_left = sub i32 %left, 1
  %more_relocations = icmp ne i32 %next_left, 0
  br i1 %more_relocations, label %relocate, label %run

run:
  %call = load %Call, ptr %body
  %function = extractvalue %Call %call, 0
  %a = extractvalue %Call %call, 1
  %b = extractvalue %Call %call, 2
  %c = extractvalue %Call %call, 3
  %d = extractvalue %Call %call, 4
  %result = call i64 %function(i64 %a, i64 %b, i64 %c, i64 %d)
  %failure = and i64 %result, %failure_bits
  %shifted = shl i64 %s, 32
  %report = or i64 %shifted, %failure
  %failed = icmp ne i64 %failure, 0
  br i1 %failed, label %finish, label %go_on

go_on:
  %next_s = add i64 %s, 1
  %more_steps = icmp ult i64 %next_s, %step_count
  br i1 %more_steps, label %step, label %finish

finish:
  %outcome = phi i64 [ %report, %run ], [ 0, %go_on ]
  br i1 %pushed, label %pop, label %done

pop:
  %pop_current = extractvalue %Head %head, 3
  call i32 %pop_current(ptr %current)
  br label %done

done:
  ret i64 %outcome
}
