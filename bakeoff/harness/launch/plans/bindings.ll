; Two built-in functions of Python, written against its C interface. bindings.py describes them.

%DLTensor = type {
  i64,  ; the address of the data
  i64,  ; the device's type and number
  i32,  ; dims
  i32,  ; the dtype's code, bits and lanes
  ptr,  ; shape
  ptr,  ; strides
  i64   ; bytes from there to the first element
}

; bindings.py fills these in.
@describe = global ptr null  ; torch's function from a tensor to a DLTensor, which returns 0 or else sets an error
@can_describe = global ptr null  ; a Python function of a tensor
@data_ptr = global ptr null  ; the method of tensors
@replay = global ptr null  ; of launcher.ll
@tensor_type = global ptr null
@parameter_type = global ptr null

@tensors_to_ask_about = internal global i64 0
@dtype = private constant [6 x i8] c"dtype\00"

@PyBool_Type = external global i8
@PyFloat_Type = external global i8
@PyLong_Type = external global i8
@_Py_NoneStruct = external global i8
@_Py_TrueStruct = external global i8
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare void @PyErr_Clear()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyLong_FromUnsignedLongLong(i64)
declare ptr @PyObject_Call(ptr, ptr, ptr)
declare ptr @PyObject_GetAttrString(ptr, ptr)
declare ptr @PyObject_Type(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyTuple_Size(ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; Stores what a Python function returns, an int or a bool. Returns false if it raises.
define internal i1 @store_result(ptr %function, ptr %arguments, i64 %count, ptr %result_at) {
start:
  %object = call ptr @PyObject_Vectorcall(ptr %function, ptr %arguments, i64 %count, ptr null)
  %has_raised = icmp eq ptr %object, null
  br i1 %has_raised, label %raise, label %store

store:
  %result = call ptr @PyLong_AsVoidPtr(ptr %object)
  call void @Py_DecRef(ptr %object)
  store ptr %result, ptr %result_at
  ret i1 true

raise:
  ret i1 false
}

; Calls a Python function with a new int, and stores its result likewise.
define internal i1 @store_result_for(ptr %function, i64 %number, ptr %result_at) {
  %argument_at = alloca ptr
  %argument = call ptr @PyLong_FromUnsignedLongLong(i64 %number)
  store ptr %argument, ptr %argument_at
  %has_returned = call i1 @store_result(ptr %function, ptr %argument_at, i64 1, ptr %result_at)
  call void @Py_DecRef(ptr %argument)
  ret i1 %has_returned
}

; run(*tensors). `self` is a `Replay`, whose fields are taken by their numbers.
define ptr @run(ptr %self, ptr %given, i64 %given_count) {
start:
  %allocations = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %new_count = call i64 @PyTuple_Size(ptr %allocations)
  %count = add i64 %given_count, %new_count
  %address_count = add i64 %count, 2
  %addresses = alloca i64, i64 %address_count  ; the stream, the counters, and then the tensors'
  %counters_at = getelementptr i64, ptr %addresses, i64 1
  %tensor_addresses = getelementptr i64, ptr %addresses, i64 2
  %object_at = alloca ptr
  %flag_at = alloca i64
  %declines = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %has_answer = call i1 @store_result(ptr %declines, ptr null, i64 0, ptr %flag_at)
  br i1 %has_answer, label %answered, label %raise

answered:
  %flag = load i64, ptr %flag_at
  %is_declined = icmp ne i64 %flag, 0
  br i1 %is_declined, label %otherwise, label %stream

stream:
  %current_stream = call ptr @PyTuple_GetItem(ptr %self, i64 4)
  %has_stream = call i1 @store_result(ptr %current_stream, ptr null, i64 0, ptr %addresses)
  br i1 %has_stream, label %any_counters, label %raise

any_counters:
  %counters_of = call ptr @PyTuple_GetItem(ptr %self, i64 5)
  %needs_none = icmp eq ptr %counters_of, @_Py_NoneStruct
  br i1 %needs_none, label %gather, label %counters

counters:
  %handle = load i64, ptr %addresses
  %has_counters = call i1 @store_result_for(ptr %counters_of, i64 %handle, ptr %counters_at)
  br i1 %has_counters, label %counted, label %raise

counted:
  %counters_address = load i64, ptr %counters_at
  %lacks_counters = icmp eq i64 %counters_address, 0
  br i1 %lacks_counters, label %otherwise, label %gather

otherwise:
  %other_way = call ptr @PyTuple_GetItem(ptr %self, i64 3)
  %other_result = call ptr @PyObject_Vectorcall(ptr %other_way, ptr %given, i64 %given_count, ptr null)
  ret ptr %other_result

gather:
  %empty = call ptr @PyTuple_GetItem(ptr %self, i64 6)
  %data_ptr = load ptr, ptr @data_ptr
  %tensors = call ptr @PyTuple_New(i64 %count)
  %has_no_memory = icmp eq ptr %tensors, null
  br i1 %has_no_memory, label %raise, label %next

next:
  %at = phi i64 [ 0, %gather ], [ %next_at, %keep ]
  %next_at = add i64 %at, 1
  %is_done = icmp eq i64 %at, %count
  br i1 %is_done, label %launch, label %tensor

tensor:
  %is_given = icmp ult i64 %at, %given_count
  br i1 %is_given, label %take, label %allocate

take:
  %given_at = getelementptr ptr, ptr %given, i64 %at
  %argument = load ptr, ptr %given_at
  call void @Py_IncRef(ptr %argument)
  br label %keep

allocate:
  %number = sub i64 %at, %given_count
  %allocation = call ptr @PyTuple_GetItem(ptr %allocations, i64 %number)
  %new = call ptr @PyObject_Call(ptr %empty, ptr %allocation, ptr null)
  %has_failed = icmp eq ptr %new, null
  br i1 %has_failed, label %finish, label %keep

keep:
  %object = phi ptr [ %argument, %take ], [ %new, %allocate ]
  call i32 @PyTuple_SetItem(ptr %tensors, i64 %at, ptr %object)
  store ptr %object, ptr %object_at
  %address_at = getelementptr i64, ptr %tensor_addresses, i64 %at
  %has_address = call i1 @store_result(ptr %data_ptr, ptr %object_at, i64 1, ptr %address_at)
  br i1 %has_address, label %next, label %finish

launch:
  %image = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %plan = call ptr @PyBytes_AsString(ptr %image)
  %replay = load ptr, ptr @replay
  %thread = call ptr @PyEval_SaveThread()
  %outcome = call i64 %replay(ptr %plan, ptr %addresses)
  call void @PyEval_RestoreThread(ptr %thread)
  %has_run = icmp eq i64 %outcome, 0
  br i1 %has_run, label %pick, label %fail

fail:
  %raise_for = call ptr @PyTuple_GetItem(ptr %self, i64 8)
  call i1 @store_result_for(ptr %raise_for, i64 %outcome, ptr %flag_at)
  br label %finish

pick:
  %picker = call ptr @PyTuple_GetItem(ptr %self, i64 7)
  store ptr %tensors, ptr %object_at
  %picked = call ptr @PyObject_Vectorcall(ptr %picker, ptr %object_at, i64 1, ptr null)
  br label %finish

finish:
  %result = phi ptr [ null, %allocate ], [ null, %keep ], [ null, %fail ], [ %picked, %pick ]
  call void @Py_DecRef(ptr %tensors)
  ret ptr %result

raise:
  ret ptr null
}

; Fills in a DLTensor, or returns false. torch takes half a millisecond to word a refusal, so after each one,
; `can_describe` is asked first about the next thousand tensors.
define internal i1 @read(ptr %tensor_at, ptr %described) {
start:
  %left = load i64, ptr @tensors_to_ask_about
  %is_wary = icmp sgt i64 %left, 0
  br i1 %is_wary, label %ask, label %try

ask:
  %one_fewer = sub i64 %left, 1
  store i64 %one_fewer, ptr @tensors_to_ask_about
  %can_describe = load ptr, ptr @can_describe
  %answer = call ptr @PyObject_Vectorcall(ptr %can_describe, ptr %tensor_at, i64 1, ptr null)
  call void @Py_DecRef(ptr %answer)
  %can = icmp eq ptr %answer, @_Py_TrueStruct
  br i1 %can, label %try, label %refused

try:
  %describe = load ptr, ptr @describe
  %tensor = load ptr, ptr %tensor_at
  %result = call i32 %describe(ptr %tensor, ptr %described)
  %is_described = icmp eq i32 %result, 0
  br i1 %is_described, label %done, label %refused

done:
  ret i1 true

refused:
  call void @PyErr_Clear()
  store i64 1000, ptr @tensors_to_ask_about
  ret i1 false
}

; fingerprint(*values). Each value gives two words, its type and its bits. A tensor's bits are its number of dims and
; its dtype, and its device, its alignment, its shape and its strides follow.
define ptr @fingerprint(ptr %self, ptr %values, i64 %count) {
start:
  %described = alloca %DLTensor
  %overflow_at = alloca i32
  %words = alloca [256 x i64]
  %tensor_type = load ptr, ptr @tensor_type
  %parameter_type = load ptr, ptr @parameter_type
  br label %next

next:
  %at = phi i64 [ 0, %start ], [ %next_at, %scalar ], [ %next_at, %copy ]
  %used = phi i64 [ 0, %start ], [ %after_scalar, %scalar ], [ %after_tensor, %copy ]
  %next_at = add i64 %at, 1
  %after_scalar = add i64 %used, 2
  %type_at = getelementptr i64, ptr %words, i64 %used
  %bits_at = getelementptr i64, ptr %type_at, i64 1
  %is_done = icmp eq i64 %at, %count
  br i1 %is_done, label %done, label %room

room:
  %fits = icmp ule i64 %after_scalar, 256
  br i1 %fits, label %value, label %refuse

value:
  %object_at = getelementptr ptr, ptr %values, i64 %at
  %object = load ptr, ptr %object_at
  %type = call ptr @PyObject_Type(ptr %object)
  call void @Py_DecRef(ptr %type)
  %is_int = icmp eq ptr %type, @PyLong_Type
  br i1 %is_int, label %int, label %not_int

int:
  %int_bits = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow_at)
  %overflow = load i32, ptr %overflow_at
  %is_exact = icmp eq i32 %overflow, 0
  br i1 %is_exact, label %scalar, label %refuse

not_int:
  %is_bool = icmp eq ptr %type, @PyBool_Type
  %is_none = icmp eq ptr %object, @_Py_NoneStruct
  %is_singleton = or i1 %is_bool, %is_none
  %identity = ptrtoint ptr %object to i64
  br i1 %is_singleton, label %scalar, label %not_singleton

not_singleton:
  %is_float = icmp eq ptr %type, @PyFloat_Type
  br i1 %is_float, label %float, label %not_float

float:
  %number = call double @PyFloat_AsDouble(ptr %object)
  %float_bits = bitcast double %number to i64
  br label %scalar

scalar:
  %bits = phi i64 [ %int_bits, %int ], [ %identity, %not_int ], [ %float_bits, %float ]
  store ptr %type, ptr %type_at
  store i64 %bits, ptr %bits_at
  br label %next

not_float:
  %is_tensor = icmp eq ptr %type, %tensor_type
  %is_parameter = icmp eq ptr %type, %parameter_type
  %is_plain = or i1 %is_tensor, %is_parameter
  br i1 %is_plain, label %tensor, label %refuse

tensor:
  %is_read = call i1 @read(ptr %object_at, ptr %described)
  br i1 %is_read, label %measure, label %refuse

measure:
  %fields = load %DLTensor, ptr %described
  %narrow_dims = extractvalue %DLTensor %fields, 2
  %dims = zext i32 %narrow_dims to i64
  %lists = mul i64 %dims, 2
  %after_head = add i64 %used, 5
  %after_tensor = add i64 %after_head, %lists
  %tensor_fits = icmp ule i64 %after_tensor, 256
  br i1 %tensor_fits, label %dtype, label %refuse

dtype:  ; to DLPack, torch's integers of fewer than 8 bits are bytes
  %kind = extractvalue %DLTensor %fields, 3
  %unless_signed = and i32 %kind, -2
  %is_byte = icmp eq i32 %unless_signed, u0x10800
  br i1 %is_byte, label %byte, label %copy

byte:
  %own_dtype = call ptr @PyObject_GetAttrString(ptr %object, ptr @dtype)
  call void @Py_DecRef(ptr %own_dtype)
  %has_raised = icmp eq ptr %own_dtype, null
  br i1 %has_raised, label %raise, label %copy

copy:
  %exact_dtype = phi ptr [ null, %dtype ], [ %own_dtype, %byte ]
  store ptr %tensor_type, ptr %type_at
  %dims_at = getelementptr %DLTensor, ptr %described, i64 0, i32 2
  %dims_and_dtype = load i64, ptr %dims_at
  store i64 %dims_and_dtype, ptr %bits_at
  %exact_dtype_at = getelementptr i64, ptr %type_at, i64 2
  store ptr %exact_dtype, ptr %exact_dtype_at
  %device = extractvalue %DLTensor %fields, 1
  %device_at = getelementptr i64, ptr %type_at, i64 3
  store i64 %device, ptr %device_at
  %data = extractvalue %DLTensor %fields, 0
  %offset = extractvalue %DLTensor %fields, 6
  %address = add i64 %data, %offset
  %has_memory = icmp ne i64 %data, 0
  %misalignment = and i64 %address, 15
  %alignment = select i1 %has_memory, i64 %misalignment, i64 -1
  %alignment_at = getelementptr i64, ptr %type_at, i64 4
  store i64 %alignment, ptr %alignment_at
  %list_bytes = mul i64 %dims, 8
  %shape = extractvalue %DLTensor %fields, 4
  %shape_at = getelementptr i64, ptr %words, i64 %after_head
  call void @llvm.memcpy.p0.p0.i64(ptr %shape_at, ptr %shape, i64 %list_bytes, i1 false)
  %strides = extractvalue %DLTensor %fields, 5
  %strides_at = getelementptr i64, ptr %shape_at, i64 %dims
  call void @llvm.memcpy.p0.p0.i64(ptr %strides_at, ptr %strides, i64 %list_bytes, i1 false)
  br label %next

done:
  %bytes = mul i64 %used, 8
  %key = call ptr @PyBytes_FromStringAndSize(ptr %words, i64 %bytes)
  ret ptr %key

refuse:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct

raise:
  ret ptr null
}
